// The first release kept each conversation as one text, in a database of its own. They are moved out of it.
import { openDB } from "../../vendor/libraries.js";
import { changesFor, checked } from "./format.js";

/** @param {(changes: import("./changes.js").Change[]) => Promise<boolean>} take says whether they are safely stored */
export async function moveFirstStore(take) {
  const old = await openDB("triptych", 1, {
    upgrade: (database) => database.createObjectStore("conversations", { keyPath: "id" }),
  });
  for (const record of await old.getAll("conversations")) {
    const changes = changesIn(record);
    if (!changes || !(await take(changes))) continue; // it stays where it is
    const { store, done } = old.transaction("conversations", "readwrite");
    if ((await store.get(record.id))?.updated === record.updated) store.delete(record.id);
    await done;
  }
  old.close();
}

/** The same ones in every window, and at every try. @param {Json} record */
function changesIn({ id, updated, panel, conversation }) {
  try {
    const random = [...id.split("-").at(-1)].reduce((sum, digit) => sum * 36n + BigInt(parseInt(digit, 36) || 0), 0n);
    let files = BigInt.asUintN(128, (random << 64n) + (BigInt(updated) << 20n));
    const fileId = () => (files++).toString(16).padStart(32, "0");
    // With its time, since a window of that release may still be open, and write the same one again.
    return changesFor(checked(JSON.parse(conversation)), panel, updated, `${id}@${updated}`, fileId);
  } catch {
    return undefined;
  }
}
