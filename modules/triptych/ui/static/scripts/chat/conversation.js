// A conversation is a tree, saved a turn at a time. Turns with one parent are versions of each other.
import { changed } from "../redraw.js";
import { idsIn } from "../saving/files.js";
import * as store from "../saving/store.js";
import { attachmentsOf, textOf } from "./messages.js";

const LONGEST_TITLE = 80;
const SIGN_OF_LIFE_MS = 2500; // a window that writes an answer saves it more often than this

/** All that are saved, with their turns once they have been opened. @type {Map<string, Conversation>} */
export const conversations = new Map();

export class Conversation {
  /** @type {Map<string, Turn>} */
  turns = new Map();
  /** Stops what this window is doing for it. @type {AbortController | undefined} */
  work;
  /** The answers that this window is writing, and what each waits for. @type {Map<string, string>} */
  writing = new Map();
  /** Those that another window is. @type {Map<string, number>} */
  elsewhere = new Map();
  isLoaded = false;
  /** @type {Promise<void> | undefined} */
  #loading;
  /** @type {Map<string, Turn[]> | undefined} */
  #children;
  /** Versions that a search shows in place of the chosen ones. Not saved unless the reader acts on them. @type {Summary["chosen"]} */
  #previewed = {};

  /** @param {Summary} summary */
  constructor(summary) {
    this.summary = summary;
  }

  /** It is saved with its first turn. @param {string} panel @param {string} system */
  static blank(panel, system) {
    const blank = new Conversation({ id: store.newId(), panel, name: "", opening: "", updated: 0, system, chosen: {} });
    blank.isLoaded = true;
    return blank;
  }

  get id() {
    return this.summary.id;
  }

  get title() {
    return this.summary.name || this.summary.opening || "Untitled";
  }

  get isSaved() {
    return conversations.has(this.id);
  }

  /** The turns on screen. */
  get path() {
    return this.#pathBy({ ...this.summary.chosen, ...this.#previewed });
  }

  /** The same, but for what a search shows. */
  get chosenPath() {
    return this.#pathBy(this.summary.chosen);
  }

  /** Of all versions, each after its parent. */
  get everyTurn() {
    const turns = [...this.childrenOf("")];
    for (const turn of turns) turns.push(...this.childrenOf(turn.id));
    return turns;
  }

  async load() {
    this.#loading ??= store.all("turns", this.id).then((stored) => {
      for (const turn of stored) if (!this.turns.has(turn.id)) this.#set(turn.id, turn);
      this.isLoaded = true;
      changed();
    });
    if (!this.isLoaded) await this.#loading;
  }

  /** Oldest first. @param {string} parent */
  childrenOf(parent) {
    this.#children ??= Map.groupBy(
      [...this.turns.values()].sort((a, b) => a.created - b.created),
      (turn) => turn.parent,
    );
    return this.#children.get(parent) ?? [];
  }

  /** The answers that stand side by side with this one, itself included. @param {Turn} turn */
  rivalsOf(turn) {
    return turn.comparison ? this.childrenOf(turn.parent).filter((each) => each.comparison === turn.comparison) : [];
  }

  /** From the first turn to this one. @param {string} id */
  lineTo(id) {
    const line = [];
    for (let turn = this.turns.get(id); turn; turn = this.turns.get(turn.parent)) line.push(turn);
    return line.reverse();
  }

  /** Adds a turn, and shows it. @param {string} parent @param {Message} message @param {Partial<Turn>} [more] */
  add(parent, message, more = {}) {
    const versions = this.childrenOf(parent);
    const created = Math.max(Date.now(), (versions.at(-1)?.created ?? 0) + 1);
    const id = store.newId();
    const turn = this.save({ id, conversation: this.id, parent, created, message, details: {}, files: [], ...more });
    const { [parent]: _before, ...chosen } = this.#acceptPreview();
    conversations.set(this.id, this);
    this.update({ chosen, updated: Date.now(), opening: (!parent && openingOf(message)) || this.summary.opening });
    return turn;
  }

  /** @param {Turn} turn */
  save(turn) {
    const whole = { ...turn, files: idsIn([turn.message.content, turn.details.recording && turn.details]) };
    this.#set(turn.id, whole);
    store.put("turns", whole);
    return whole;
  }

  /** @param {string} id @param {Partial<Turn>} change */
  revise(id, change) {
    const turn = this.turns.get(id);
    if (turn) this.save({ ...turn, ...change });
  }

  /** Only one that nothing follows. @param {string} id */
  discard(id) {
    if (this.childrenOf(id).length) return;
    this.#set(id, null);
    store.remove("turns", id);
  }

  /** @param {string} parent @param {string} id */
  choose(parent, id) {
    this.update({ chosen: { ...this.#acceptPreview(), [parent]: id } });
  }

  /** Shows nothing from this turn on. @param {Turn} turn */
  undo({ parent, id }) {
    this.update({
      chosen: { ...this.#acceptPreview(), [parent]: "" },
      undone: { ...this.summary.undone, [parent]: id },
    });
  }

  /** The version that is shown after a turn, or that was until it was undone. @param {string} parent */
  lastChosenAfter(parent) {
    const { chosen, undone = {} } = this.summary;
    return this.turns.get(chosen[parent] === "" ? undone[parent] : chosen[parent]) ?? this.childrenOf(parent).at(-1);
  }

  /** Shows the versions that lead to a turn, without choosing them. @param {string} id */
  preview(id) {
    const forks = this.lineTo(id).filter((turn) => this.#after(turn.parent, this.summary.chosen) !== turn);
    this.#previewed = Object.fromEntries(forks.map((turn) => [turn.parent, turn.id]));
    changed();
  }

  get isPreviewed() {
    return Object.keys(this.#previewed).length > 0;
  }

  endPreview() {
    this.preview("");
  }

  /** @param {Partial<Summary>} change */
  update(change) {
    this.summary = { ...this.summary, ...change };
    if (this.isSaved) store.put("conversations", this.summary);
    changed();
  }

  /** From another window. @param {string} id @param {Turn | null} turn */
  receive(id, turn) {
    if (this.writing.has(id)) return;
    this.#set(id, turn);
    clearTimeout(this.elsewhere.get(id));
    this.elsewhere.delete(id);
    const giveUp = () => this.elsewhere.delete(id) && changed();
    if (turn?.isUnfinished) this.elsewhere.set(id, setTimeout(giveUp, SIGN_OF_LIFE_MS));
  }

  /** @param {string} id @param {Turn | null} turn */
  #set(id, turn) {
    if (turn) this.turns.set(id, turn);
    else this.turns.delete(id);
    this.#children = undefined;
  }

  #acceptPreview() {
    const chosen = { ...this.summary.chosen, ...this.#previewed };
    this.#previewed = {};
    return chosen;
  }

  /** @param {Summary["chosen"]} chosen */
  #pathBy(chosen) {
    const path = [];
    for (let turn = this.#after("", chosen); turn; turn = this.#after(turn.id, chosen)) path.push(turn);
    return path;
  }

  /** @param {string} parent @param {Summary["chosen"]} chosen */
  #after(parent, chosen) {
    return chosen[parent] === "" ? undefined : (this.turns.get(chosen[parent]) ?? this.childrenOf(parent).at(-1));
  }
}

/** @param {Message} message */
export function openingOf(message) {
  const text = textOf(message).trim() || String(attachmentsOf(message)[0]?.file?.filename ?? "");
  return [...text.slice(0, 4 * LONGEST_TITLE).replace(/\s+/g, " ")].slice(0, LONGEST_TITLE).join("");
}
