// Which transcriptions are under way, in this window or in another, and what each is doing.
import { changed } from "../redraw.js";

// Windows are asked, since a browser slows the timers of one that is hidden, and not its answers.
const ASKED_EVERY_MS = 1000;
const MISSED_ANSWERS = 3; // after which a window is taken to be closed

export class Runs {
  /** @type {Map<string, {work: AbortController, status: string}>} */
  #here = new Map();
  /** @type {Map<string, {status: string, missed: number}>} */
  #elsewhere = new Map();
  #windows = new BroadcastChannel("triptych-transcribing");

  constructor() {
    this.#windows.onmessage = ({ data }) => this.#receive(data);
    this.#windows.postMessage({ type: "ask" });
    setInterval(() => this.#askAgain(), ASKED_EVERY_MS);
  }

  /** Empty for one that is not under way. @param {string} id */
  statusOf(id) {
    return (this.#here.get(id) ?? this.#elsewhere.get(id))?.status ?? "";
  }

  /** @param {string} id @param {string} status */
  begin(id, status) {
    const work = new AbortController();
    this.#here.set(id, { work, status: "" });
    this.report(id, status);
    return work.signal;
  }

  /** @param {string} id @param {string} status */
  report(id, status) {
    const run = this.#here.get(id);
    if (!run || run.status === status) return;
    run.status = status;
    this.#windows.postMessage({ type: "status", id, status });
    changed();
  }

  /** In whichever window it runs. @param {string} id */
  end(id) {
    this.#windows.postMessage({ type: "end", id });
    this.#receive({ type: "end", id });
  }

  /** @param {{type: "ask"} | {type: "end", id: string} | {type: "status", id: string, status: string}} news */
  #receive(news) {
    if (news.type === "ask") {
      for (const [id, { status }] of this.#here) this.#windows.postMessage({ type: "status", id, status });
      return;
    }
    if (news.type === "status") {
      this.#elsewhere.set(news.id, { status: news.status, missed: 0 });
    } else {
      this.#here.get(news.id)?.work.abort();
      for (const runs of [this.#here, this.#elsewhere]) runs.delete(news.id);
    }
    changed();
  }

  #askAgain() {
    for (const [id, run] of this.#elsewhere) {
      if (++run.missed > MISSED_ANSWERS && this.#elsewhere.delete(id)) changed();
    }
    this.#windows.postMessage({ type: "ask" });
  }
}
