// Keeps a call from hearing its own voice, where the browser's echo cancelling lets some through.
// It learns how much of what is played comes back, and while anything is played passes only what is well above that.
// During the first lesson levels say nothing yet, so that sound is held back, and judged by its waveform afterwards.
// What passes later is judged so too: if it was echo, as after headphones are unplugged, the lesson is taken again.

// In frames of 20 ms.
const LONGEST_ECHO = 25;
const FIRST_LESSON = 40;
const REMEMBERED = 200;
const ONSET = 3;
const SHORTEST_WORD = 6;
const HANGOVER = 30;
const LEAD = 8;
const [SILENT, LOUD] = [0.002, 0.02];
const MARGIN = 1.8;
const ECHO_CORRELATION = 0.25; // another voice has about 0.1, and an echo 0.3 to 0.8, by the room
const MOST_SPOILT_LESSONS = 2; // or an echo that is past recognition would interrupt every answer
const DECIMATION = 4;

/** @typedef {import("./capture.js").Frame} Frame */

export class EchoGate {
  /** @type {number[]} */
  #played = [];
  /** @type {number[]} */
  #shares = [];
  /** @type {Frame[]} */
  #withheld = [];
  /** What was let through while something played. @type {Frame[]} */
  #passed = [];
  /** @type {(Frame & {loudest: number})[]} */
  #lesson = [];
  #spoiltLessons = 0;
  #above = 0;
  #openFor = 0;

  /** The sound to send now. @param {Frame} frame @returns {Frame["samples"][]} */
  pass(frame) {
    const { samples, near, far } = frame;
    const wasQuiet = Math.max(0, ...this.#played) <= LOUD;
    if (wasQuiet && far > LOUD) this.#openFor = 0; // or the hangover would pass the echo of a quick answer
    this.#played = [...this.#played.slice(-LONGEST_ECHO), far];
    const loudest = Math.max(...this.#played);
    this.#above = near > MARGIN * this.#share * loudest + 2 * SILENT ? this.#above + 1 : 0;
    this.#openFor = this.#above >= ONSET ? HANGOVER : Math.max(0, this.#openFor - 1);
    const isSpokenOver = this.#openFor > 0 && loudest >= SILENT;
    if (isSpokenOver) this.#passed.push(...this.#withheld, frame);
    if (!isSpokenOver || this.#passed.length > FIRST_LESSON) this.#judgePassed();
    if (this.#openFor || loudest < SILENT) {
      const lead = this.#withheld.splice(0).map((each) => each.samples);
      return [...(this.#openFor ? lead : []), ...this.release(), samples];
    }
    if (this.#shares.length < FIRST_LESSON) {
      this.#lesson.push({ ...frame, loudest });
      const isOver = this.#lesson.length > FIRST_LESSON + LEAD;
      return isOver ? this.release() : [];
    }
    if (!this.#above) this.#learn(near, loudest);
    this.#withheld = [...this.#withheld.slice(-LEAD), frame];
    return [new Int16Array(samples.length)];
  }

  /** The sound of the lesson so far: as it was if the caller spoke in it, and otherwise as silence. */
  release() {
    const lesson = this.#lesson.splice(0);
    const isLoud = lesson.filter(({ near }) => near > LOUD).length >= SHORTEST_WORD;
    if (isLoud && this.#spoiltLessons < MOST_SPOILT_LESSONS && correlation(lesson) < ECHO_CORRELATION) {
      this.#spoiltLessons++;
      this.#openFor = 2 * HANGOVER; // until the answer has stopped, and its echo too
      return lesson.map(({ samples }) => samples);
    }
    for (const { near, loudest } of lesson) this.#learn(near, loudest);
    return lesson.map(({ samples }) => new Int16Array(samples.length));
  }

  #judgePassed() {
    const passed = this.#passed.splice(0);
    const wasEcho = passed.length >= LONGEST_ECHO && correlation(passed) >= ECHO_CORRELATION;
    if (wasEcho) [this.#shares, this.#spoiltLessons] = [[], 0];
  }

  /** @param {number} near @param {number} loudest */
  #learn(near, loudest) {
    if (loudest > LOUD) this.#shares = [...this.#shares.slice(-REMEMBERED), near / loudest];
  }

  /** Of the played level, in the microphone. Until that is known, all may be echo. */
  get #share() {
    const sorted = this.#shares.toSorted((a, b) => a - b);
    return sorted.length < FIRST_LESSON ? Number.POSITIVE_INFINITY : sorted[Math.floor(0.98 * sorted.length)];
  }
}

/** Of the microphone's sound with the player's, from 0 to 1, at the delay where they agree best. @param {Frame[]} frames */
function correlation(frames) {
  const heard = flattened(frames.flatMap(({ samples }) => [...samples]));
  const played = flattened(frames.flatMap((frame) => [...frame.played]));
  const longest = Math.min(heard.length, (LONGEST_ECHO * heard.length) / frames.length);
  const near = heard.reduce((sum, each) => sum + each ** 2, 0);
  let far = played.reduce((sum, each) => sum + each ** 2, 0);
  let best = 0;
  for (let delay = 0; delay < longest && far > SILENT ** 2; delay++) {
    let both = 0;
    for (let at = delay; at < heard.length; at++) both += heard[at] * played[at - delay];
    best = Math.max(best, Math.abs(both) / Math.sqrt(near * far));
    far -= played[played.length - 1 - delay] ** 2; // at the next delay, its echo has not come yet
  }
  return best;
}

/** Fewer samples, and their differences: any two voices agree in their low tones. @param {number[]} samples */
function flattened(samples) {
  const sums = new Float32Array(samples.length / DECIMATION);
  for (const [at, sample] of samples.entries()) sums[Math.floor(at / DECIMATION)] += sample;
  return sums.map((sum, at) => sum - (sums[at - 1] ?? sum));
}
