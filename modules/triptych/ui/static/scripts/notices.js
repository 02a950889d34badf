// Short messages at the foot of the page.
import { changed } from "./redraw.js";

export const SHOWN_MS = 10_000;

/** @type {Set<{text: string, undo?: () => void}>} */
export const notices = new Set();

/** @param {string} text @param {() => void} [undo] */
export function notify(text, undo) {
  const notice = { text, undo };
  notices.add(notice);
  changed();
  setTimeout(() => notices.delete(notice) && changed(), SHOWN_MS);
}

/** @param {unknown} error */
export function wordsOf(error) {
  return error instanceof Error ? error.message : String(error);
}
