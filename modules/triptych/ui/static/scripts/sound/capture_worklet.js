// On the audio thread: the microphone as frames of 20 ms, each with what was being played meanwhile, and their levels.

const RATE = 24_000;
const FRAME = RATE / 50;

class Capture extends AudioWorkletProcessor {
  #samples = new Int16Array(FRAME);
  #played = new Float32Array(FRAME);
  #filled = 0;
  #next = 0; // where the next sample lies, after the last input
  #last = 0;
  #near = 0;
  #far = 0;

  /** @param {Float32Array[][]} inputs */
  process([[heard], [played]]) {
    for (let at = 0; at < (heard?.length ?? 0); at++) {
      for (; this.#next < 1; this.#next += sampleRate / RATE) {
        this.#add(this.#last + (heard[at] - this.#last) * this.#next, played?.[at] ?? 0);
      }
      this.#next -= 1;
      this.#last = heard[at];
    }
    return true;
  }

  /** @param {number} heard @param {number} played */
  #add(heard, played) {
    this.#played[this.#filled] = played;
    this.#samples[this.#filled++] = 32767 * Math.max(-1, Math.min(1, heard));
    this.#near += heard * heard;
    this.#far += played * played;
    if (this.#filled < FRAME) return;
    const [near, far] = [Math.sqrt(this.#near / FRAME), Math.sqrt(this.#far / FRAME)];
    this.port.postMessage({ samples: this.#samples, played: this.#played, near, far });
    this.#filled = this.#near = this.#far = 0;
  }
}

registerProcessor("capture", Capture);
