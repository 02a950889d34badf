// What a call's microphone has heard, and is not in the conversation yet.
import { RATE, wavOf } from "./player.js";

const AUDIBLE = 200; // of 32,768. A whisper is louder

export class Tape {
  /** @type {Int16Array<ArrayBuffer>[]} */
  #frames = [];
  #sent = 0; // frames
  #start = 0; // samples into the call

  /** In frames. */
  get unsent() {
    return this.#frames.length - this.#sent;
  }

  /** @param {Int16Array<ArrayBuffer>[]} frames */
  add(frames) {
    this.#frames.push(...frames);
  }

  /** The next frames to send, in base64. @param {number} most */
  take(most) {
    const frames = this.#frames.slice(this.#sent, this.#sent + most);
    this.#sent += frames.length;
    return btoa(frames.map((samples) => String.fromCharCode(...new Uint8Array(samples.buffer))).join(""));
  }

  /** The server has dealt with the sound up to there. @param {number} seconds into the call */
  erase(seconds) {
    let count = 0;
    while (count < this.#sent && this.#start < seconds * RATE) this.#start += this.#frames[count++].length;
    this.#frames.splice(0, count);
    this.#sent -= count;
  }

  /** None if it is silent. */
  get recording() {
    if (!this.#frames.some((samples) => samples.some((sample) => sample > AUDIBLE))) return undefined;
    return new File([wavOf(this.#frames)], "Recording", { type: "audio/wav" });
  }
}
