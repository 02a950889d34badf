// Files to transcribe. They go in turn, and each is saved with its text as that grows.
import { notify, wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { blobOf, download, keep } from "../saving/files.js";
import { recall } from "../saving/memory.js";
import * as store from "../saving/store.js";
import { ask, follow } from "../server.js";

const PARAGRAPH_PAUSE = 1.2; // seconds
const [SHORT_PARAGRAPH, LONG_PARAGRAPH] = [400, 1200]; // characters, after which it ends: at a sentence; anywhere

export class Transcripts {
  /** @type {Map<string, Transcript>} */
  saved = new Map();
  /** Those that run or wait here. @type {Map<string, {work: AbortController, status: string}>} */
  active = new Map();
  #last = Promise.resolve();

  constructor() {
    store.all("transcripts").then((all) => {
      for (const each of all) this.saved.set(each.id, each);
      changed();
    });
    store.watchers.add(({ table, id, record }) => {
      if (table === "transcripts") record ? this.saved.set(id, record) : this.saved.delete(id);
    });
  }

  /** Newest first. */
  get listed() {
    return [...this.saved.values()].sort((a, b) => b.created - a.created);
  }

  /** @param {File[]} files @param {number} largest */
  add(files, largest) {
    for (const [at, file] of files.entries()) {
      if (file.size > largest) notify(`${file.name} is over the limit of ${largest / 1e6} MB.`);
      else
        this.start({
          id: keep(file),
          name: file.name,
          created: Date.now() - at,
          segments: [],
          isWhole: false,
          error: "",
        });
    }
  }

  /** @param {Transcript} transcript */
  start(transcript) {
    const run = { work: new AbortController(), status: "Waiting for its turn" };
    const options = new URLSearchParams(recall("transcribe") ?? {});
    this.active.set(transcript.id, run);
    this.#save({ ...transcript, isWhole: false, error: "" });
    this.#last = this.#last.then(() => this.#read(transcript, run, options));
  }

  /** @param {string} id */
  stop(id) {
    this.active.get(id)?.work.abort();
    this.active.delete(id);
    changed();
  }

  /** Its file goes at a later start, so this can be undone. @param {Transcript} transcript */
  remove(transcript) {
    this.stop(transcript.id);
    this.saved.delete(transcript.id);
    store.remove("transcripts", transcript.id);
    notify(`Removed ${transcript.name}.`, () => this.#save(transcript));
  }

  /** @param {Transcript} transcript @param {{work: AbortController, status: string}} run @param {URLSearchParams} options */
  async #read(transcript, run, options) {
    const { signal } = run.work;
    let now = { ...transcript, isWhole: false, error: "" };
    /** @type {Segment[]} */
    let segments = [];
    try {
      run.status = "Sending";
      changed();
      const blob = (await blobOf(now.id)) ?? new Blob();
      for await (const news of follow(`transcribe?${options}`, blob, signal)) {
        run.status = news.waiting || "Transcribing";
        segments = [...segments, ...news.segments];
        now = { ...now, segments: segments.length || news.done ? segments : now.segments, isWhole: news.done };
        if (news.segments.length || news.done) this.#save(now);
        changed();
      }
    } catch (error) {
      this.#save({ ...now, error: wordsOf(error) });
    }
    if (!signal.aborted) this.stop(now.id);
  }

  /** @param {Transcript} transcript */
  #save(transcript) {
    this.saved.set(transcript.id, transcript);
    store.put("transcripts", transcript);
  }
}

/** @param {Segment[]} segments */
export function paragraphsOf(segments) {
  /** @type {Segment[][]} */
  const paragraphs = [];
  let length = 0;
  for (const [at, segment] of segments.entries()) {
    const before = segments[at - 1];
    const isLong = length > (/[.!?…。！？]["”']?\s*$/.test(before?.text) ? SHORT_PARAGRAPH : LONG_PARAGRAPH);
    if (!before || isLong || segment.start - before.end >= PARAGRAPH_PAUSE) {
      paragraphs.push([]);
      length = 0;
    }
    paragraphs.at(-1)?.push(segment);
    length += segment.text.length;
  }
  return paragraphs;
}

/** @param {Segment[]} segments */
export function plainText(segments) {
  const texts = paragraphsOf(segments).map((own) => own.map((each) => each.text.trimEnd()).join(""));
  return `${texts.map((text) => text.trim()).join("\n\n")}\n`;
}

/** @param {Transcript} transcript @param {string} format */
export async function save({ name, segments }, format) {
  try {
    const text = format === "txt" ? plainText(segments) : await ask("subtitles", { format, segments });
    download([text], `${name.replace(/(?<=.)\.[^.]*$/, "")}.${format}`);
  } catch (error) {
    notify(wordsOf(error));
  }
}
