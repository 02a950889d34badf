// One answer, from the request to its last word. It is saved as it grows.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { supply } from "../saving/files.js";
import * as store from "../saving/store.js";
import { follow } from "../server.js";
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

/**
 * Goes on from whatever text the turn has.
 * @param {Conversation} conversation @param {Turn} turn @param {Manner} manner @param {AbortSignal} signal
 * @param {Token[]} [begun] the tokens of that text, where they are known
 */
export async function write(conversation, turn, manner, signal, begun) {
  const { id } = turn;
  const question = questionOf(conversation, conversation.lineTo(id), manner);
  const label = turn.details.label ? { label: turn.details.label } : {};
  const tokens = begun ?? (isEmpty(turn.message) ? [] : undefined);
  /** @type {Json} */
  const state = { details: { finish_reason: "cancelled" }, passages: [], tool_calls: [] };
  const save = (/** @type {Partial<Turn>} */ change) => conversation.revise(id, change);

  conversation.writing.set(id, "");
  save({ isUnfinished: true, details: { ...label, ...state.details } });
  const beating = setInterval(() => save({}), SIGN_OF_LIFE_MS);
  if (manner.knobs.voice) speaker.begin(id);
  try {
    await supply(question.messages, signal);
    for await (const { tokens: more = [], sound, ...news } of follow("answer", question, signal)) {
      for (const [field, value] of Object.entries(news)) state[field] = merged(field, state[field], value);
      for (const token of more) tokens?.push(token);
      if (sound) speaker.play(id, sound);
      conversation.writing.set(id, state.waiting);
      const details = { ...label, ...state.details, ...(state.passages.length && { passages: state.passages }) };
      const hasWords = state.text || isEmpty(turn.message) || details.finish_reason === "stop"; // or those begun stay
      save({ details, unasked: state.unasked, ...(hasWords && wordsIn(state, turn)) });
    }
  } catch (error) {
    const { details } = conversation.turns.get(id) ?? turn;
    if (!signal.aborted) save({ details: { ...details, error: wordsOf(error) } });
  }
  clearInterval(beating);
  speaker.finish(id);
  if (tokens?.length) keepTokens(conversation, id, tokens);
  save({ isUnfinished: false, hasTokens: Boolean(tokens?.length) });
  conversation.writing.delete(id);
  changed();
  return conversation.turns.get(id) ?? turn;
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
  store.put("tokens", { id, conversation: conversation.id, tokens });
  const others = [...conversation.turns.values()].filter((turn) => turn.hasTokens && turn.id !== id);
  for (const old of others.sort((a, b) => b.created - a.created).slice(ANSWERS_WITH_TOKENS - 1)) {
    store.remove("tokens", old.id);
    conversation.revise(old.id, { hasTokens: false });
  }
}
