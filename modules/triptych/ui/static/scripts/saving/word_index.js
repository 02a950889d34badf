// Search in a visitor's store. To read every turn takes seconds, so their text is kept in memory.
import { attachmentsOf, textOf } from "../chat/messages.js";
import { Tree } from "../chat/tree.js";
import { database } from "./browser_database.js";
import { inBatches } from "./changes.js";
import { patternsOf, wordsIn } from "./search_words.js";

const AROUND_A_MATCH = 16; // characters
const READ_AT_ONCE = 1000; // turns, between which the page stays responsive
const READ_AFTER_MS = 500; // so that it does not hold up the first drawing

export class WordIndex {
  /** Folded, by conversation and turn. @type {Map<string, Map<string, string>>} */
  #texts = new Map();
  /** @type {Promise<void> | undefined} */
  #reading;

  constructor() {
    setTimeout(() => this.#ready(), READ_AFTER_MS);
  }

  /** A removed turn's text may stay, as this only narrows a search. @param {import("./changes.js").Change} change */
  note({ table, id, record }) {
    if (table === "conversations" && !record) this.#texts.delete(id);
    if (table === "turns" && record) this.#textsOf(record).set(id, folded(searchedText(record)));
  }

  /** @param {string} query @param {Summary[]} summaries @param {number} count @param {(ids: string[]) => Promise<Turn[]>} turnsOf */
  async search(query, summaries, count, turnsOf) {
    await this.#ready();
    const [words, patterns] = [wordsIn(folded(query)), patternsOf(query)];
    const candidates = summaries.filter((summary) => {
      const texts = [folded(titlesOf(summary)), ...(this.#texts.get(summary.id)?.values() ?? [])];
      return words.every((word) => texts.some((text) => text.includes(word)));
    });
    const found = [];
    for (const batch of inBatches(candidates, count)) {
      if (found.length >= count) return { found, hasMore: true };
      const turns = Map.groupBy(await turnsOf(batch.map(({ id }) => id)), (turn) => turn.conversation);
      for (const summary of batch) {
        const match = matchIn(new Tree(summary, turns.get(summary.id)), patterns);
        if (match) found.push({ summary, match });
      }
    }
    return { found, hasMore: false };
  }

  #ready() {
    this.#reading ??= this.#readAll().catch(() => {}); // the store reports it, and unsaved turns are noted anyway
    return this.#reading;
  }

  async #readAll() {
    const base = await database();
    for (let range; ; ) {
      /** @type {Turn[]} */
      const turns = await base.getAll("turns", range, READ_AT_ONCE);
      for (const turn of turns) {
        if (!this.#textsOf(turn).has(turn.id)) this.note({ table: "turns", id: turn.id, record: turn });
      }
      if (turns.length < READ_AT_ONCE) return;
      range = IDBKeyRange.lowerBound(turns[READ_AT_ONCE - 1].id, true);
    }
  }

  /** @param {Turn} turn */
  #textsOf({ conversation }) {
    const texts = this.#texts.get(conversation) ?? new Map();
    this.#texts.set(conversation, texts);
    return texts;
  }
}

/** @param {string} text */
function folded(text) {
  return text.toLowerCase().replaceAll("ς", "σ");
}

/** The opening is a turn's text already. @param {Summary} summary */
function titlesOf({ name, title = "" }) {
  return `${name} ${title}`;
}

/** The chosen versions come first, then the newest. @param {Tree} tree @param {RegExp[]} words @returns {Match | undefined} */
function matchIn(tree, words) {
  const within = (/** @type {string} */ text) => words.filter((word) => word.test(text));
  const own = new Map([...tree.turns.values()].map((turn) => [turn, within(searchedText(turn))]));
  // What each turn lacks, with those before it.
  const lacking = new Map([["", words.filter((word) => !word.test(titlesOf(tree.summary)))]]);
  for (const turn of tree.everyTurn) {
    const left = lacking.get(turn.parent)?.filter((word) => !own.get(turn)?.includes(word));
    lacking.set(turn.id, left ?? words);
  }
  const isWhole = (/** @type {string} */ id) => !lacking.get(id)?.length;
  const chosen = tree.chosenPath.at(-1)?.id ?? "";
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
