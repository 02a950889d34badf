// One answer in a call. If its sound is stopped, by whatever means, its turn keeps only the words that were heard.
import { changed } from "../redraw.js";
import { speaker } from "./speaker.js";

const SENTENCE_END = /[.!?…。！？:]["”')*]*\s*$|.{120}/s;
const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });

/** @typedef {{span: [number, number], start: number, end: number}} Mark characters of the text, and seconds of sound */

export class Reply {
  /** By character, as the server counts them. @type {string[]} */
  #text = [];
  /** @type {Mark[]} */
  #marks = [];
  #sentenceStart = 0;
  #isCut = false;

  /**
   * @param {import("../chat/conversation.js").Conversation} conversation @param {{model: string, is_spoken: boolean}} news
   * @param {{onCut: (characters: number) => void, onCaption: (caption: string) => void}} listeners
   */
  constructor(conversation, { model, is_spoken }, listeners) {
    this.conversation = conversation;
    this.isSpoken = is_spoken;
    this.listeners = listeners;
    const details = { model, finish_reason: "cancelled" };
    this.turn = conversation.add(
      conversation.path.at(-1)?.id ?? "",
      { role: "assistant", content: "" },
      { details },
    ).id;
    conversation.writing.set(this.turn, "");
    // To play the turn again later is another sound, and stopping that one cuts nothing.
    if (is_spoken) speaker.begin(this.turn, (unplayed) => this.#cut(unplayed));
  }

  get #isOpen() {
    return this.conversation.writing.has(this.turn) && !this.#isCut;
  }

  /** Words that are to be spoken are shown with their sound. @param {string} text */
  write(text) {
    this.#text.push(...text);
    if (!this.isSpoken && this.#isOpen) this.#save(this.#text.join(""));
  }

  /** @param {[number, number]} span @param {string} sound */
  speak(span, sound) {
    if (!this.#isOpen) return;
    const last = this.#marks.at(-1);
    const start = last?.end ?? 0;
    // A sentence may be spoken a clause at a time.
    if (SENTENCE_END.test(this.#text.slice(this.#sentenceStart, span[0]).join(""))) this.#sentenceStart = span[0];
    const caption = this.#text.slice(this.#sentenceStart, span[1]).join("").trim();
    setTimeout(() => this.#isCut || this.listeners.onCaption(caption), 1000 * speaker.player.unplayed);
    const end = start + speaker.play(this.turn, sound);
    if (last?.span[0] === span[0]) Object.assign(last, { span, end });
    else this.#marks.push({ span, start, end });
    this.#save(this.#text.join(""));
  }

  /** No more will come. Whether it was still open. @param {Details} details */
  end(details) {
    if (!this.#isOpen) return false;
    if (this.isSpoken && details.finish_reason === "cancelled" && !details.error) speaker.hush();
    else this.#close(this.#text.join(""), details);
    speaker.finish(this.turn);
    return true;
  }

  /** @param {number} unplayed seconds */
  #cut(unplayed) {
    const heard = this.#heardBy((this.#marks.at(-1)?.end ?? 0) - unplayed);
    const isWhole = !this.#isOpen && heard === this.#text.join("").trimEnd();
    this.#isCut = true;
    if (isWhole) return;
    this.#close(heard, { finish_reason: "cancelled" });
    this.listeners.onCut([...heard].length);
  }

  /** The words that were said whole. Within a sentence they are taken to come evenly. @param {number} seconds */
  #heardBy(seconds) {
    const mark = this.#marks.findLast((each) => each.start < seconds);
    if (!mark) return "";
    const sentence = this.#text.slice(...mark.span).join("");
    const reach = Math.round((sentence.length * (seconds - mark.start)) / (mark.end - mark.start));
    const said = sentence.slice(0, WORDS.segment(sentence).containing(reach)?.index);
    return (this.#text.slice(0, mark.span[0]).join("") + said).trimEnd();
  }

  /** @param {string} content @param {Details} details */
  #close(content, details) {
    const { conversation, turn } = this;
    const all = { ...conversation.turns.get(turn)?.details, ...details };
    conversation.writing.delete(turn);
    this.#save(content, { details: all, html: undefined });
    if (!content && !all.error) conversation.discard(turn);
    changed();
  }

  /** @param {string} content @param {Partial<Turn>} [more] */
  #save(content, more) {
    this.conversation.revise(this.turn, { message: { role: "assistant", content }, ...more });
  }
}
