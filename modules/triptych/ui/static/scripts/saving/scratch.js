// What a temporary chat has in place of a store: memory, until it ends.
import { keyOf } from "./changes.js";

/** @typedef {import("./changes.js").Table} Table */

/** @type {Set<Scratch>} */
const open = new Set();

export class Scratch {
  /** @type {Map<string, Json>} */
  records = new Map();
  /** Its open edits. @type {import("../chat/edits.js").Edit[]} */
  edits = [];

  constructor() {
    open.add(this);
  }

  /** @param {Table} table @param {{id: string}} record */
  put(table, record) {
    this.records.set(keyOf({ table, id: record.id }), record);
  }

  /** @param {Table} table @param {string} id */
  remove(table, id) {
    this.records.delete(keyOf({ table, id }));
  }

  /** The ids of its files. @returns {string[]} */
  get files() {
    return [...this.records.values()].filter((record) => record.blob).map(({ id }) => id);
  }

  end() {
    open.delete(this);
  }
}

/** The one that has this record. @param {Table} table @param {string} id */
export function scratchWith(table, id) {
  return [...open].find(({ records }) => records.has(keyOf({ table, id })));
}

/** @param {Table} table @param {string} id */
export function scratchRecord(table, id) {
  return scratchWith(table, id)?.records.get(keyOf({ table, id }));
}
