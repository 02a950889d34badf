// Search through the text of every conversation, hidden versions included. Its words may come in any order.
import { Conversation, conversations } from "../chat/conversation.js";
import { attachmentsOf, textOf } from "../chat/messages.js";
import { changed } from "../redraw.js";
import * as store from "./store.js";

const AROUND_A_MATCH = 16; // characters
const FRESH_MS = 5000;

/**
 * @typedef {object} Match
 * @property {string} turn the one that has the most of the words; empty if only the title has them
 * @property {string} hidden the turn that completes them, if the chosen versions do not have them all
 * @property {string} excerpt
 */

export class Search {
  query = "";
  /** By conversation. @type {Map<string, Match>} */
  matches = new Map();
  /** Any run of its words. @type {RegExp | undefined} */
  pattern;
  /** @type {Promise<Map<string, Turn[]>> | undefined} */
  #turns;
  #lastUsed = 0;

  /** @param {string} query */
  async set(query) {
    // Read once for all the letters of a word.
    if (!this.#turns || !this.query || Date.now() - this.#lastUsed > FRESH_MS)
      this.#turns = store.all("turns").then((all) => Map.groupBy(all, (turn) => turn.conversation));
    [this.query, this.#lastUsed] = [query, Date.now()];
    const turns = await this.#turns;
    const sources = sourcesOf(this.query);
    const any = `(?:${sources.join("|")})`;
    const words = sources.map((source) => new RegExp(source, "iu"));
    this.pattern = words.length ? new RegExp(`(${any}(?:\\s+${any})*)`, "iu") : undefined;
    this.matches = new Map();
    for (const { id, summary } of words.length ? conversations.values() : []) {
      const tree = new Conversation(summary); // a copy, so that not every turn stays in memory
      for (const turn of turns.get(id) ?? []) tree.turns.set(turn.id, turn);
      const match = matchIn(tree, words);
      if (match) this.matches.set(id, match);
    }
    changed();
  }
}

/** Of a pattern for each word, the longest first. @param {string} query */
function sourcesOf(query) {
  const words = [...new Set(query.split(/\s+/))].filter(Boolean).sort((a, b) => b.length - a.length);
  return words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
}

/** The chosen versions come first, then the newest. @param {Conversation} tree @param {RegExp[]} words @returns {Match | undefined} */
function matchIn(tree, words) {
  const within = (/** @type {string} */ text) => words.filter((word) => word.test(text));
  const own = new Map([...tree.turns.values()].map((turn) => [turn, within(searchedText(turn))]));
  // What each turn lacks, with those before it. Of titles, only one that was typed says more than they do.
  const lacking = new Map([["", words.filter((word) => !word.test(tree.summary.name))]]);
  for (const turn of tree.everyTurn) {
    const left = lacking.get(turn.parent)?.filter((word) => !own.get(turn)?.includes(word));
    lacking.set(turn.id, left ?? words);
  }
  const isWhole = (/** @type {string} */ id) => !lacking.get(id)?.length;
  const chosen = tree.path.at(-1)?.id ?? "";
  const last = isWhole(chosen)
    ? chosen
    : tree.everyTurn.sort((a, b) => b.created - a.created).find(({ id, parent }) => isWhole(id) && !isWhole(parent))
        ?.id;
  if (last === undefined) return undefined;
  const count = (/** @type {Turn} */ turn) => own.get(turn)?.length ?? 0;
  const [best] = tree.lineTo(last).sort((a, b) => count(b) - count(a));
  if (!best || !count(best)) return { turn: "", hidden: "", excerpt: "" };
  const text = searchedText(best).replace(/\s+/g, " ");
  const start = Math.min(...(own.get(best) ?? []).map((word) => text.search(word))) - AROUND_A_MATCH;
  const excerpt = (start > 0 ? "…" : "") + text.slice(Math.max(0, start), start + 8 * AROUND_A_MATCH);
  return { turn: best.id, hidden: last === chosen ? "" : last, excerpt };
}

/** @param {Turn} turn */
function searchedText({ message }) {
  return [textOf(message), ...attachmentsOf(message).map((part) => part.file?.filename ?? "")].join(" ");
}
