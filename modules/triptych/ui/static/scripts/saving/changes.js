// What both stores have in common: records in tables, and changes to them.

/**
 * @typedef {keyof Tables} Table
 * @typedef {{ids?: string[], conversations?: string[]}} Which with neither, the whole table
 * @typedef {object} Change
 * @property {Table} table
 * @property {string} id
 * @property {Json} record null for a removal
 * @property {Json} [base] what it was made from. The home folder takes only what differs, so writers can overlap
 * @property {boolean} [isGrowing] more is about to follow, so the home folder need not have it at once
 * @property {boolean} [isOld] it comes from no window that is still writing
 */

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {{table: Table, id: string}} change */
export function keyOf({ table, id }) {
  return `${table} ${id}`;
}

/** @param {Table} table @param {{id: string}[]} records @returns {Change[]} */
export function changesOf(table, records) {
  return records.map((record) => ({ table, id: record.id, record }));
}

/** The id of the one that it belongs to. @param {Change} change @returns {string | undefined} */
export function conversationOf({ table, id, record }) {
  return table === "conversations" ? id : record?.conversation;
}

/**
 * Reads from a store as if it had these changes already.
 * @param {Map<string, Change>} changes by key @param {Table} table @param {Which} which
 * @param {(which: Which) => Promise<Json[]>} read @returns {Promise<Json[]>}
 */
export async function overlaid(changes, table, { ids, conversations }, read) {
  const own = ids
    ? ids.flatMap((id) => changes.get(keyOf({ table, id })) ?? [])
    : [...changes.values()].filter((change) => change.table === table);
  const stored = ids?.length === own.length ? [] : await read({ ids, conversations });
  const records = new Map([...changesOf(table, stored), ...own].map(({ id, record }) => [id, record]));
  return [...records.values()].filter((each) => each && (conversations?.includes(each.conversation) ?? true));
}

/** @template T @param {T[]} all @param {number} size */
export function inBatches(all, size) {
  return Array.from({ length: Math.ceil(all.length / size) }, (_, at) => all.slice(at * size, (at + 1) * size));
}
