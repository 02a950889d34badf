// Plays pieces of speech back to back as they arrive.
import { bytesOf } from "../saving/files.js";

export const RATE = 24_000;
const HEAD_START = 0.03; // seconds, or the first piece would begin in the past

export class Player {
  context = new AudioContext();
  /** All that is played passes here, so that a call can tell its own voice. */
  output = new GainNode(this.context);
  /** @type {Set<AudioBufferSourceNode>} */
  #playing = new Set();
  #endsAt = 0;
  /** @type {WeakSet<HTMLMediaElement>} */
  #carried = new WeakSet();

  /** @param {() => void} onSilence */
  constructor(onSilence) {
    this.onSilence = onSilence;
    this.output.connect(this.context.destination);
  }

  get isPlaying() {
    return this.#playing.size > 0;
  }

  /** In seconds. */
  get unplayed() {
    return Math.max(0, this.#endsAt - this.context.currentTime);
  }

  /** Returns its length in seconds. @param {string} base64 of 16-bit samples */
  play(base64) {
    const samples = new Int16Array(bytesOf(base64).buffer);
    if (!samples.length) return 0;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.getChannelData(0).set(Float32Array.from(samples, (sample) => sample / 32768));
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.output);
    source.onended = () => this.#playing.delete(source) && !this.isPlaying && this.onSilence();
    this.#playing.add(source);
    this.context.resume();
    const start = Math.max(this.#endsAt, this.context.currentTime + HEAD_START);
    source.start(start);
    this.#endsAt = start + buffer.duration;
    return buffer.duration;
  }

  /** From now on, its sound passes through `output` too. @param {HTMLMediaElement} media */
  carry(media) {
    if (!this.#carried.has(media)) this.context.createMediaElementSource(media).connect(this.output);
    this.#carried.add(media);
  }

  hush() {
    for (const source of this.#playing) source.stop();
    this.#playing.clear();
    this.#endsAt = 0;
  }
}

/** @param {BlobPart[]} pieces of 16-bit samples */
export function wavOf(pieces) {
  const sound = new Blob(pieces);
  const format = new Uint32Array([16, 1 | (1 << 16), RATE, 2 * RATE, 2 | (16 << 16)]); // PCM, mono, 16 bits
  const header = ["RIFF", Uint32Array.of(36 + sound.size), "WAVEfmt ", format, "data", Uint32Array.of(sound.size)];
  return new Blob([...header, sound], { type: "audio/wav" });
}
