// The models that a tab offers, and how far each is loaded.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { ask, follow } from "../server.js";

const LOOKS_APART_MS = 1000;

export class Models {
  /** @type {ModelChoice[]} */
  listed = [];
  /** Why the one that was last picked did not load. */
  error = "";
  #picking = new AbortController();
  #isPicking = false;
  /** Whether an answer may be waiting for its model. */
  isAwaited = () => false;
  #timer = 0;

  /** @param {string} panel */
  constructor(panel) {
    this.panel = panel;
  }

  /** @param {string} id */
  find(id) {
    return this.listed.find((model) => model.id === id);
  }

  /** And again, for as long as any is on its way. */
  async refresh() {
    this.listed = await ask(`models?panel=${this.panel}`).catch(() => this.listed.filter((each) => !isOnItsWay(each)));
    changed();
    clearTimeout(this.#timer);
    if (this.#isPicking || this.isAwaited() || this.listed.some(isOnItsWay))
      this.#timer = setTimeout(() => this.refresh(), LOOKS_APART_MS);
  }

  /** The id of the model that answers to a name, if any does. @param {string} name @returns {Promise<string | undefined>} */
  async resolve(name) {
    try {
      return this.find(name) ? name : (await ask("resolve", { model: name })).model;
    } catch (error) {
      this.error = wordsOf(error);
      changed();
    }
  }

  /** Whether it loaded. @param {string} model */
  async load(model) {
    this.#picking.abort();
    this.#picking = new AbortController();
    const { signal } = this.#picking;
    [this.error, this.#isPicking] = ["", true];
    try {
      let looks = 0;
      for await (const _ of follow("load", { model }, signal)) if (++looks === 2) this.refresh();
    } catch (error) {
      this.error = wordsOf(error);
    }
    this.#isPicking &&= signal.aborted;
    await this.refresh();
    return !this.error;
  }
}

/** @param {ModelChoice} model */
export function isOnItsWay({ state }) {
  return state === "downloading" || state === "loading";
}
