// The first release kept each conversation as one text, in a database of its own. They are moved out of it.
import { openDB } from "../../vendor/libraries.js";
import { conversations } from "../chat/conversation.js";
import { adopt, checked } from "./format.js";
import * as store from "./store.js";

export async function moveOldConversations() {
  const old = await openDB("triptych", 1, {
    upgrade: (database) => database.createObjectStore("conversations", { keyPath: "id" }),
  });
  for (const record of await old.getAll("conversations")) {
    // With its time, since a window of that release may still be open, and write the same one again.
    const id = `${record.id}@${record.updated}`;
    try {
      if (!conversations.has(id)) adopt(checked(JSON.parse(record.conversation)), record.panel, record.updated, id);
    } catch {
      continue; // what cannot be read stays where it is
    }
    if (await store.saved()) await old.delete("conversations", record.id);
  }
  old.close();
}
