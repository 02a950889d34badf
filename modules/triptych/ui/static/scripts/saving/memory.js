// Drafts, settings and what is on screen. Written at once, since a reload waits for no database.
// Each window has its own, and a new window starts from the last that any wrote.
import { report } from "./store.js";

const PREFIX = "triptych.";
/** @type {Map<string, Json>} */
const known = new Map();
/** What all windows share, where the browser would not take it. @type {Map<string, Json>} */
const unwritten = new Map();

/** @param {string} key @returns {Json} */
export function recall(key) {
  return known.has(key) ? known.get(key) : (read("sessionStorage", key) ?? recallShared(key));
}

/** @param {string} key @param {Json} value null to forget it */
export function remember(key, value) {
  known.set(key, value);
  write("sessionStorage", key, value);
  rememberShared(key, value);
}

/** Whether this window wrote it. @param {string} key */
export function isOwn(key) {
  return known.has(key) || read("sessionStorage", key) !== null;
}

/** Forgets this window's own value. @param {string} key */
export function disown(key) {
  known.delete(key);
  write("sessionStorage", key, null);
}

/** The last that any window wrote. @param {string} key @returns {Json} */
export function recallShared(key) {
  return unwritten.has(key) ? unwritten.get(key) : read("localStorage", key);
}

/** @param {string} key @param {Json} value null to forget it */
export function rememberShared(key, value) {
  if (write("localStorage", key, value)) unwritten.delete(key);
  else unwritten.set(key, value);
}

/** @param {string} start */
export function sharedKeys(start) {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + start));
    return keys.map((key) => key.slice(PREFIX.length));
  } catch {
    return [];
  }
}

/** @param {string} id */
export function isMentioned(id) {
  return [sessionStorage, localStorage].some((storage) => Object.values(storage).some((text) => text.includes(id)));
}

/** By name, since even to look at one can throw. @typedef {"sessionStorage" | "localStorage"} Place */

/** @param {Place} place @param {string} key @returns {Json} */
function read(place, key) {
  try {
    return JSON.parse(window[place].getItem(PREFIX + key) ?? "null");
  } catch {
    return null;
  }
}

/** Whether it could. @param {Place} place @param {string} key @param {Json} value */
function write(place, key, value) {
  try {
    if (value === null) window[place].removeItem(PREFIX + key);
    else window[place].setItem(PREFIX + key, JSON.stringify(value));
    return true;
  } catch (error) {
    report(error);
    return false;
  }
}
