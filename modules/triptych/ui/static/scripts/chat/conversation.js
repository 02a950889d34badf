// A conversation that can be changed, and is saved a turn at a time.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { newId } from "../saving/changes.js";
import { idsIn } from "../saving/files.js";
import { Scratch } from "../saving/scratch.js";
import { lasting, store } from "../saving/store.js";
import { TEMPORARY } from "../server.js";
import { openingOf } from "./messages.js";
import { Tree } from "./tree.js";

const SIGN_OF_LIFE_MS = 4000; // whoever writes an answer saves it, and this window hears of that, more often

/** @extends {Map<string, Conversation>} */
class Conversations extends Map {
  /** Grows whenever a list of them may have changed. */
  revision = 0;

  /** @param {Conversation} conversation */
  add(conversation) {
    this.revision++;
    this.set(conversation.id, conversation);
    return conversation;
  }

  /** @param {string} id */
  delete(id) {
    this.revision++;
    return super.delete(id);
  }
}

/** All that are saved, with their turns once they have been opened. */
export const conversations = new Conversations();

export class Conversation extends Tree {
  /** Only a temporary chat has one. @type {Scratch | undefined} */
  scratch;
  /** Stops what this window is doing for it. @type {AbortController | undefined} */
  work;
  /** The answers that this window is writing, and what each waits for. @type {Map<string, string>} */
  writing = new Map();
  /** Those that another window is. @type {Map<string, number>} */
  elsewhere = new Map();
  isLoaded = false;
  /** Why its turns could not be read. */
  error = "";
  /** @type {Promise<void> | undefined} */
  #loading;
  /** Versions that a search shows in place of the chosen ones. Not saved unless the reader acts on them. @type {Summary["chosen"]} */
  #previewed = {};

  /** It is saved with its first turn, unless it is temporary. @param {string} panel @param {string} system */
  static blank(panel, system, isTemporary = false) {
    const blank = new Conversation({ id: newId(), panel, name: "", opening: "", updated: 0, system, chosen: {} });
    blank.isLoaded = true;
    blank.scratch = isTemporary ? new Scratch() : undefined;
    return blank;
  }

  /** Reads the turns of them all in one request. @param {Conversation[]} all */
  static async loadAll(all) {
    const due = new Map(all.filter((each) => !each.isLoaded).map((each) => [each.id, each]));
    for (const turn of due.size ? await store.read("turns", { conversations: [...due.keys()] }) : []) {
      const own = due.get(turn.conversation);
      if (!own?.turns.has(turn.id)) own?.set(turn.id, turn);
    }
    for (const each of due.values()) [each.isLoaded, each.error] = [true, ""];
  }

  get id() {
    return this.summary.id;
  }

  get title() {
    return this.summary.name || this.summary.title || this.summary.opening || "Untitled";
  }

  get isSaved() {
    return conversations.has(this.id);
  }

  get isTemporary() {
    return Boolean(this.scratch);
  }

  /** For its turns, tokens and files. @returns {Place} */
  get place() {
    return this.scratch ?? lasting;
  }

  /** For the server, which files what it caches under this. */
  get within() {
    return this.isTemporary ? TEMPORARY : this.id;
  }

  /** The turns on screen, which may be those that a search shows. */
  get path() {
    return this.pathBy({ ...this.summary.chosen, ...this.#previewed });
  }

  /** If that fails, it has an `error`, and can be tried again. */
  async load() {
    if (this.isLoaded) return;
    this.#loading ??= Conversation.loadAll([this]).catch((error) => {
      [this.error, this.#loading] = [wordsOf(error), undefined];
    });
    await this.#loading;
    changed();
  }

  /** Adds a turn, and shows it. @param {string} parent @param {Message} message @param {Partial<Turn>} [more] */
  add(parent, message, more = {}) {
    const versions = this.childrenOf(parent);
    const created = Math.max(Date.now(), (versions.at(-1)?.created ?? 0) + 1);
    const id = newId();
    const turn = this.save({ id, conversation: this.id, parent, created, message, details: {}, files: [], ...more });
    const { [parent]: _before, ...chosen } = this.#acceptPreview();
    if (!this.isTemporary) conversations.add(this);
    this.update({ chosen, updated: Date.now(), opening: (!parent && openingOf(message)) || this.summary.opening });
    return turn;
  }

  /** @param {Turn} turn */
  save(turn) {
    const whole = { ...turn, files: idsIn([turn.message.content, turn.details.recording && turn.details]) };
    const isOwn = this.writing.has(turn.id); // so no other writer's change can be lost
    const how = isOwn ? { isGrowing: turn.isUnfinished !== false } : { base: this.turns.get(turn.id) };
    this.set(turn.id, whole);
    this.place.put("turns", whole, how);
    changed();
    return whole;
  }

  /** For a store that has lost it. */
  saveWhole() {
    this.place.put("conversations", this.summary);
    for (const turn of this.turns.values()) this.place.put("turns", turn, { base: turn });
  }

  /** @param {string} id @param {Partial<Turn>} change */
  revise(id, change) {
    const turn = this.turns.get(id);
    if (turn) this.save({ ...turn, ...change });
  }

  /** Only one that nothing follows. @param {string} id */
  discard(id) {
    if (this.childrenOf(id).length) return;
    this.set(id, null);
    this.place.remove("turns", id);
    changed();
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

  /** Shows the versions that lead to a turn, without choosing them. @param {string} id */
  preview(id) {
    const forks = this.lineTo(id).filter((turn) => this.after(turn.parent, this.summary.chosen) !== turn);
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
    const base = this.summary;
    this.show({ ...base, ...change });
    if (this.isSaved) lasting.put("conversations", this.summary, { base });
  }

  /** Without saving it. @param {Summary} summary */
  show(summary) {
    this.summary = summary;
    conversations.revision++;
    changed();
  }

  /** From another window, browser or terminal. @param {string} id @param {Turn | null} turn @param {boolean} [isOld] */
  receive(id, turn, isOld) {
    if (this.writing.has(id)) return;
    this.set(id, turn);
    clearTimeout(this.elsewhere.get(id));
    this.elsewhere.delete(id);
    const giveUp = () => this.elsewhere.delete(id) && changed();
    if (turn?.isUnfinished && !isOld) this.elsewhere.set(id, setTimeout(giveUp, SIGN_OF_LIFE_MS));
  }

  #acceptPreview() {
    const chosen = { ...this.summary.chosen, ...this.#previewed };
    this.#previewed = {};
    return chosen;
  }
}
