// The browser's database. What it will not take stays in memory, so the page works on, and can export it.
import { openDB } from "../../vendor/libraries.js";
import { changed } from "../redraw.js";

/** @typedef {keyof Tables} Table */
/** @typedef {{table: Table, id: string, record: Json, wasTried?: boolean}} Change a null record is a removal */

/** @type {{trouble: "" | "full" | "blocked"}} */
export const health = { trouble: "" };
/** Told of what other windows write. @type {Set<(change: Change) => void>} */
export const watchers = new Set();
/** @type {Map<string, Change>} */
const unsaved = new Map();
const windows = new BroadcastChannel("triptych");
let writing = Promise.resolve();

const opening = (async () =>
  openDB("triptych-chats", 1, {
    upgrade(database) {
      for (const table of ["conversations", "files", "transcripts"]) {
        database.createObjectStore(table, { keyPath: "id" });
      }
      database.createObjectStore("tokens", { keyPath: "id" }).createIndex("conversation", "conversation");
      const turns = database.createObjectStore("turns", { keyPath: "id" });
      turns.createIndex("conversation", "conversation");
      turns.createIndex("files", "files", { multiEntry: true });
    },
    blocking: (_old, _new, event) => /** @type {IDBDatabase} */ (event.target).close(), // for a later version
  }))();
opening.catch(report);

windows.onmessage = ({ data }) => {
  for (const watch of watchers) watch(data);
  changed();
};
addEventListener("beforeunload", (event) => health.trouble && unsaved.size && event.preventDefault());

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @template {Table} T @param {T} table @param {Tables[T]} record */
export function put(table, record) {
  note({ table, id: record.id, record });
}

/** @param {Table} table @param {string} id */
export function remove(table, id) {
  note({ table, id, record: null });
}

/** @template {Table} T @param {T} table @param {string} id @returns {Promise<Tables[T] | undefined>} */
export async function get(table, id) {
  const change = unsaved.get(`${table} ${id}`);
  return change ? (change.record ?? undefined) : opening.then((database) => database.get(table, id)).catch(report);
}

/** @template {Table} T @param {T} table @param {string} [conversation] @returns {Promise<Tables[T][]>} */
export async function all(table, conversation) {
  const changes = [...unsaved.values()].filter((change) => change.table === table);
  const stored = await opening
    .then((base) => (conversation ? base.getAllFromIndex(table, "conversation", conversation) : base.getAll(table)))
    .catch(report);
  const records = new Map([...(stored ?? []).map((record) => ({ id: record.id, record })), ...changes].map(byId));
  return [...records.values()].filter((each) => each && (!conversation || each.conversation === conversation));
}

/** @param {string} file */
export async function isInATurn(file) {
  return (await saved()) ? (await (await opening).countFromIndex("turns", "files", file)) > 0 : true;
}

/** Whether all that was put is now on disk. */
export async function saved() {
  await writing;
  return !health.trouble;
}

/** @param {unknown} error @returns {undefined} */
export function report(error) {
  health.trouble = /** @type {Error} */ (error)?.name === "QuotaExceededError" ? "full" : "blocked";
  changed();
}

/** @param {{id: string, record: Json}} change @returns {[string, Json]} */
function byId({ id, record }) {
  return [id, record];
}

/** @param {Change} change */
function note(change) {
  unsaved.set(`${change.table} ${change.id}`, change);
  writing = writing.then(flush);
  changed();
}

/** Removals go first, since they make room. Each file goes alone, so that a large one costs no words. */
async function flush() {
  const changes = [...unsaved.values()];
  if (changes.every((change) => change.wasTried)) return;
  const { removals = [], files = [], words = [] } = Object.groupBy(changes, kindOf);
  const dueFiles = files.filter((file) => !file.wasTried || removals.length);
  for (const group of [removals, ...dueFiles.map((file) => [file]), words]) {
    if (group.length) await write(group).catch(report);
  }
  for (const change of changes) {
    if (!change.wasTried && change.table !== "files" && change.table !== "tokens") windows.postMessage(change);
    change.wasTried = true;
  }
  if (health.trouble && !unsaved.size) {
    health.trouble = "";
    changed();
  }
}

/** @param {Change} change */
function kindOf({ table, record }) {
  return record ? (table === "files" ? "files" : "words") : "removals";
}

/** @param {Change[]} changes */
async function write(changes) {
  const transaction = (await opening).transaction([...new Set(changes.map(({ table }) => table))], "readwrite");
  const requests = changes.map(async ({ table, id, record }) =>
    record ? transaction.objectStore(table).put(record) : transaction.objectStore(table).delete(id),
  );
  await Promise.all([transaction.done, ...requests]).catch((error) => Promise.reject(transaction.error ?? error));
  for (const change of changes) {
    const key = `${change.table} ${change.id}`;
    if (unsaved.get(key) === change) unsaved.delete(key);
  }
}
