// The page says one thing at a time: an answer, a voice's sample, or a text that is read aloud.
import { voice } from "../chat/settings.js";
import { changed } from "../redraw.js";
import { follow } from "../server.js";
import { Player } from "./player.js";

const KEPT_FOR_REPLAY = 6;

class Speaker {
  /** The id of what is being said. */
  saying = "";
  /** What it waits for before its first sound. */
  waiting = "";
  /** @type {Player | undefined} */
  #player;
  /** While more sound may come. @type {AbortController | undefined} */
  #coming;
  /** @type {Map<string, string[]>} */
  #said = new Map();

  /** Made on a click, since browsers keep one that is made earlier silent. */
  get player() {
    this.#player ??= new Player(() => this.#settle());
    return this.#player;
  }

  /** @param {string} id */
  begin(id) {
    this.hush();
    this.player.context.resume();
    this.saying = id;
    this.#coming = new AbortController();
    return this.#coming.signal;
  }

  /** Returns its length in seconds. @param {string} id @param {string} sound */
  play(id, sound) {
    changed();
    return id === this.saying ? this.player.play(sound) : 0;
  }

  /** No more sound will come. @param {string} id */
  finish(id) {
    if (id !== this.saying) return;
    this.#coming = undefined;
    this.#settle();
  }

  hush() {
    this.#coming?.abort();
    this.#coming = undefined;
    this.#player?.hush();
    this.#settle();
  }

  /**
   * Plays each sentence as it is made. Ends once all are made, or it is hushed.
   * @param {string} id @param {{text: string, is_markdown?: boolean}} words @param {string[]} pieces gets the sound
   */
  async say(id, words, pieces = []) {
    const signal = this.begin(id);
    const asked = { ...words, ...voice.values };
    const key = JSON.stringify(asked);
    const known = this.#said.get(key)?.map((sound) => ({ sound, waiting: "" }));
    try {
      for await (const { sound, waiting } of known ?? follow("speak", asked, signal)) {
        this.waiting = waiting;
        pieces.push(sound);
        this.play(id, sound);
      }
      if (!signal.aborted) this.#said.set(key, pieces);
      for (const old of [...this.#said.keys()].slice(0, -KEPT_FOR_REPLAY)) this.#said.delete(old);
    } finally {
      if (!signal.aborted) this.finish(id);
    }
  }

  #settle() {
    if (!this.#coming && !this.#player?.isPlaying) [this.saying, this.waiting] = ["", ""];
    changed();
  }
}

export const speaker = new Speaker();
