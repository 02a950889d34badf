// Drafts, settings and what is on screen. Written at once, since a reload waits for no database.
// Each window has its own, and a new window starts from the last that any wrote.
import { report } from "./store.js";

const PREFIX = "triptych.";
/** @type {Map<string, Json>} */
const known = new Map();

/** @param {string} key @returns {Json} */
export function recall(key) {
  try {
    if (known.has(key)) return known.get(key);
    return JSON.parse(sessionStorage.getItem(PREFIX + key) ?? localStorage.getItem(PREFIX + key) ?? "null");
  } catch {
    return null;
  }
}

/** @param {string} key @param {Json} value null to forget it */
export function remember(key, value) {
  known.set(key, value);
  try {
    for (const storage of [sessionStorage, localStorage]) {
      if (value === null) storage.removeItem(PREFIX + key);
      else storage.setItem(PREFIX + key, JSON.stringify(value));
    }
  } catch (error) {
    report(error);
  }
}

/** @param {string} id */
export function isMentioned(id) {
  return [sessionStorage, localStorage].some((storage) => Object.values(storage).some((text) => text.includes(id)));
}
