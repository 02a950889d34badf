// Where conversations are kept: `Store` in types.d.ts. The owner's is the home folder, and a visitor's is the browser.
import { persistently, settled, standing } from "../owner.js";
import { changed } from "../redraw.js";
import { BrowserStore } from "./browser_store.js";
import { askHome } from "./home_routes.js";
import { HomeStore } from "./home_store.js";
import { keepApart } from "./memory.js";
import { scratchRecord } from "./scratch.js";

/** @typedef {import("./changes.js").Change} Change */
/** @typedef {import("./changes.js").Table} Table */

/** Told of what others write: windows, browsers and the terminal. @type {Set<(change: Change) => void>} */
export const watchers = new Set();
/** Set before any tab is built. @type {Store} */
export let store;

/** Where all but a temporary chat writes. */
export const lasting = { put, remove };

export const opened = (async () => {
  await settled;
  const status = standing.isOwner ? await persistently(() => askHome("status")) : undefined;
  if (status?.lasts) keepApart(status.folder);
  store = status?.lasts ? await HomeStore.open(status, announce) : new BrowserStore(announce);
})();

/** @param {Change} change */
export function announce(change) {
  for (const watch of watchers) watch(change);
  changed();
}

/** @template {Table} T @param {T} table @param {Tables[T]} record @param {Pick<Change, "base" | "isGrowing">} [how] */
export function put(table, record, how) {
  store.write({ table, id: record.id, record, ...how });
  changed();
}

/** @param {Table} table @param {string} id */
export function remove(table, id) {
  store.write({ table, id, record: null });
  changed();
}

/** Nothing if it cannot be had now. @template {Table} T @param {T} table @param {string} id @returns {Promise<Tables[T] | undefined>} */
export async function get(table, id) {
  return scratchRecord(table, id) ?? (await store.read(table, { ids: [id] }).catch(() => []))[0];
}
