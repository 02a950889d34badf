// Search through the text of every conversation, hidden versions included.
import { attachmentsOf, textOf } from "../chat/messages.js";
import { changed } from "../redraw.js";
import * as store from "./store.js";

const AROUND_A_MATCH = 16; // characters
const FRESH_MS = 5000;

/** @typedef {{turn: string, before: string, match: string, after: string}} Match */

export class Search {
  query = "";
  /** The first in each conversation. @type {Map<string, Match>} */
  matches = new Map();
  /** @type {ReturnType<typeof allTexts> | undefined} */
  #texts;
  #lastUsed = 0;

  /** @param {string} query */
  async set(query) {
    // Read once for all the letters of a word.
    if (!this.#texts || !this.query || Date.now() - this.#lastUsed > FRESH_MS) this.#texts = allTexts();
    [this.query, this.#lastUsed] = [query, Date.now()];
    const texts = await this.#texts;
    const { pattern } = this;
    this.matches = new Map();
    for (const { id, conversation, text } of this.query.trim() ? texts : []) {
      const found = !this.matches.has(conversation) && pattern.exec(text);
      if (!found) continue;
      const [start, end] = [found.index, found.index + found[0].length];
      const before = (start > AROUND_A_MATCH ? "…" : "") + text.slice(Math.max(0, start - AROUND_A_MATCH), start);
      this.matches.set(conversation, {
        turn: id,
        before,
        match: found[0],
        after: text.slice(end, end + 4 * AROUND_A_MATCH),
      });
    }
    changed();
  }

  get pattern() {
    return new RegExp(
      this.query
        .trim()
        .replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
        .replace(/\s+/g, " "),
      "iu",
    );
  }
}

async function allTexts() {
  const turns = (await store.all("turns")).sort((a, b) => a.created - b.created);
  return turns.map(({ id, conversation, message }) => {
    const names = attachmentsOf(message).map((part) => part.file?.filename ?? "");
    return { id, conversation, text: [textOf(message), ...names].join(" ").replace(/\s+/g, " ") };
  });
}
