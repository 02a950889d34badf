// A tab's search through the text of its conversations, hidden versions included.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { known, listed } from "./library.js";
import { patternOfRuns } from "./search_words.js";
import { store } from "./store.js";

const FOUND_AT_ONCE = 30;

export class Search {
  query = "";
  /** By conversation. @type {Map<string, Match>} */
  matches = new Map();
  hasMore = false;
  error = "";
  /** Any run of the words that `matches` are for. @type {RegExp | undefined} */
  pattern;
  #count = FOUND_AT_ONCE;
  #isRunning = false;

  /** @param {string} panel */
  constructor(panel) {
    this.panel = panel;
  }

  /** @param {string} query */
  set(query) {
    [this.query, this.#count] = [query, FOUND_AT_ONCE];
    this.#run();
  }

  more() {
    this.#count = this.matches.size + FOUND_AT_ONCE;
    this.#run();
  }

  /** One at a time, so that fast typing queues nothing. */
  async #run() {
    if (this.#isRunning) return;
    this.#isRunning = true;
    const [query, count] = [this.query, this.#count];
    const pattern = patternOfRuns(query);
    const summaries = listed(this.panel).map(({ summary }) => summary);
    try {
      const { found = [], hasMore = false } = pattern ? await store.search(query, summaries, count, this.panel) : {};
      this.matches = new Map(found.map(({ summary, match }) => [known(summary).id, match]));
      [this.hasMore, this.error] = [hasMore, ""];
    } catch (error) {
      [this.matches, this.hasMore, this.error] = [new Map(), false, wordsOf(error)];
    }
    if (pattern?.source !== this.pattern?.source) this.pattern = pattern; // the marks in a conversation go by it
    this.#isRunning = false;
    if (query !== this.query || count !== this.#count) this.#run();
    changed();
  }
}
