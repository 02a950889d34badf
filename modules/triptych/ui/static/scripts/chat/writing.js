// One answer, from the request to its last word. It is saved as it grows.
import { changed } from "../redraw.js";
import { speaker } from "../sound/speaker.js";
import { isEmpty, messagesOf, partsOf } from "./messages.js";

const ANSWERS_WITH_TOKENS = 20; // a conversation's older ones lose theirs, which are many times the size of the text
const SIGN_OF_LIFE_MS = 1000;

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {{knobs: Json, withTools: boolean, closer: boolean}} Manner */

/** `Question` in ui/asking.py. @param {Conversation} conversation @param {Turn[]} line @param {Manner} manner */
export function questionOf(conversation, line, { knobs, withTools, closer }) {
  const messages = messagesOf(conversation.summary.system, line);
  return { messages: closer ? messages.map(closely) : messages, settings: knobs, with_tools: withTools };
}

export class Writing {
  /** @type {Json} */
  #state = { details: { finish_reason: "cancelled" }, passages: [], tool_calls: [] };
  #conversation;
  #turn;
  #label;
  #tokens;
  #beating;

  /**
   * Goes on from whatever text the turn has.
   * @param {Conversation} conversation @param {Turn} turn @param {Asked} asked
   * @param {Token[]} [begun] the tokens of that text, where they are known
   */
  constructor(conversation, turn, asked, begun) {
    this.#conversation = conversation;
    this.#turn = turn;
    this.#label = turn.details.label ? { label: turn.details.label } : {};
    this.#tokens = begun ?? (isEmpty(turn.message) ? [] : undefined);
    conversation.writing.set(turn.id, "");
    this.#save({ asked, isUnfinished: true, details: { ...this.#label, ...this.#state.details } });
    this.#beating = setInterval(() => this.#save({}), SIGN_OF_LIFE_MS);
    if (/** @type {Json} */ (asked.knobs).voice) speaker.begin(turn.id);
  }

  /** @param {Json} news */
  add({ tokens = [], sound, ...news }) {
    const [state, turn] = [this.#state, this.#turn];
    for (const [field, value] of Object.entries(news)) state[field] = merged(field, state[field], value);
    for (const token of tokens) this.#tokens?.push(token);
    if (sound) speaker.play(turn.id, sound);
    this.#conversation.writing.set(turn.id, state.waiting);
    const details = { ...this.#label, ...state.details, ...(state.passages.length && { passages: state.passages }) };
    const hasWords = state.text || isEmpty(turn.message) || details.finish_reason === "stop"; // or those begun stay
    this.#save({ details, ...(hasWords && wordsIn(state, turn)) });
  }

  /** @param {string} error */
  fail(error) {
    const { details } = this.#conversation.turns.get(this.#turn.id) ?? this.#turn;
    this.#save({ details: { ...details, error } });
  }

  /** @param {string} [ticket] of its calls */
  end(ticket) {
    const { id } = this.#turn;
    clearInterval(this.#beating);
    speaker.finish(id);
    if (this.#tokens?.length) keepTokens(this.#conversation, id, this.#tokens);
    this.#save({ isUnfinished: false, hasTokens: Boolean(this.#tokens?.length), ...(ticket && { ticket }) });
    this.#conversation.writing.delete(id);
    changed();
  }

  /** @param {Partial<Turn>} change */
  #save(change) {
    this.#conversation.revise(this.#turn.id, change);
  }
}

/** A text comes as the number of its lines that stay, and the rest. @param {string} field @param {Json} old @param {Json} news */
function merged(field, old, news) {
  if (!["text", "reasoning", "html", "reasoning_html", "waiting"].includes(field)) return news;
  return [...(old ?? "").split("\n", news[0]), news[1]].join("\n");
}

/** @param {Json} state @param {Turn} turn @returns {Partial<Turn>} */
function wordsIn({ text, reasoning, tool_calls, html, reasoning_html }, turn) {
  const message = { ...turn.message, content: text || (tool_calls.length ? null : "") };
  if (reasoning) message.reasoning_content = reasoning;
  if (tool_calls.length) message.tool_calls = tool_calls;
  return { message, html, reasoningHtml: reasoning_html };
}

/** @param {Message} message @returns {Message} */
function closely(message) {
  if (!Array.isArray(message.content)) return message;
  const content = partsOf(message).map(({ image_url: picture, ...part }) => {
    return picture
      ? { ...part, image_url: { url: typeof picture === "string" ? picture : picture.url, detail: "high" } }
      : part;
  });
  return { ...message, content };
}

/** @param {Conversation} conversation @param {string} id @param {Token[]} tokens */
function keepTokens(conversation, id, tokens) {
  conversation.place.put("tokens", { id, conversation: conversation.id, tokens });
  const others = [...conversation.turns.values()].filter((turn) => turn.hasTokens && turn.id !== id);
  for (const old of others.sort((a, b) => b.created - a.created).slice(ANSWERS_WITH_TOKENS - 1)) {
    conversation.place.remove("tokens", old.id);
    conversation.revise(old.id, { hasTokens: false });
  }
}
