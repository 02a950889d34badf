// Keeps a call from hearing its own voice, where the browser's echo cancelling lets some through.
// It learns how much of what is played comes back, and while anything is played passes only what is well above that.

// In frames of 20 ms.
const LONGEST_ECHO = 25;
const FIRST_LESSON = 40;
const REMEMBERED = 200;
const ONSET = 3;
const HANGOVER = 30;
const LEAD = 8;
const [SILENT, LOUD] = [0.002, 0.02];
const MARGIN = 1.8;

export class EchoGate {
  /** @type {number[]} */
  #played = [];
  /** @type {number[]} */
  #shares = [];
  /** @type {Int16Array[]} */
  #withheld = [];
  #above = 0;
  #openFor = 0;

  /** The sound to send for this frame. @param {import("./capture.js").Frame} frame */
  pass({ samples, near, far }) {
    this.#played = [...this.#played.slice(-LONGEST_ECHO), far];
    const loudest = Math.max(...this.#played);
    this.#above = near > MARGIN * this.#share * loudest + 2 * SILENT ? this.#above + 1 : 0;
    this.#openFor = this.#above >= ONSET ? HANGOVER : Math.max(0, this.#openFor - 1);
    if (this.#openFor || loudest < SILENT) {
      const lead = this.#withheld.splice(0);
      return [...(this.#openFor ? lead : []), samples];
    }
    if (loudest > LOUD && !this.#above) this.#shares = [...this.#shares.slice(-REMEMBERED), near / loudest];
    this.#withheld = [...this.#withheld.slice(-LEAD), samples];
    return [new Int16Array(samples.length)];
  }

  /** Of the played level, in the microphone. Until that is known, all may be echo. */
  get #share() {
    const sorted = this.#shares.toSorted((a, b) => a - b);
    return sorted.length < FIRST_LESSON ? Number.POSITIVE_INFINITY : sorted[Math.floor(0.98 * sorted.length)];
  }
}
