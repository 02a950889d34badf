// A conversation as a file, which docs/page.md describes, to and from its tree.
import { Conversation, conversations, openingOf } from "../chat/conversation.js";
import { textOf } from "../chat/messages.js";
import { idsIn, inlining, storing } from "./files.js";
import * as store from "./store.js";

export const FORMAT = "triptych-conversation";
export const VERSION = 1;
const ROLES = ["system", "developer", "user", "assistant", "tool"];

const isText = (/** @type {unknown} */ value) => typeof value === "string";
const isNumber = (/** @type {unknown} */ value) => typeof value === "number";
/** @param {(value: Json) => boolean} test */
const listOf = (test) => (/** @type {Json} */ value) => Array.isArray(value) && value.every((each) => test(each));
const isOdds = (/** @type {Json} */ pair) => isText(pair?.[0]) && isNumber(pair[1]);

/** @type {Record<string, (value: Json) => boolean>} */
const MESSAGE = {
  content: (value) => isText(value) || listOf((part) => isText(part?.type) && isText(part.text ?? ""))(value),
  reasoning_content: isText,
  tool_call_id: isText,
  tool_calls: listOf((call) => isText(call?.function?.name) && isText(call.id ?? "")),
};
/** @type {Record<string, (value: Json) => boolean>} */
const DETAILS = {
  ...{ label: isText, model: isText, finish_reason: isText, error: isText, sources: isText, recording: isText },
  ...{ first_token_ms: isNumber, tokens_per_second: isNumber, context_used: isNumber, context_length: isNumber },
  ...{
    messages_left_out: isNumber,
    created: isNumber,
    runnable: listOf(isText),
    files_left_out: listOf(isText),
    hint: isText,
  },
  passages: listOf((passage) => isText(passage?.file) && isText(passage.text)),
  tokens: listOf((token) => isOdds(token) && listOf(isOdds)(token[2])),
};

/** @param {Conversation} conversation @param {"path" | "chosenPath"} which @returns {Promise<Json>} */
export async function documentOf(conversation, which) {
  await conversation.load();
  const { [which]: path, summary } = conversation;
  const tokens = new Map((await store.all("tokens", conversation.id)).map((each) => [each.id, each.tokens]));
  const last = path.at(-1);
  const rivals = last ? conversation.rivalsOf(last).filter((each) => each !== last) : [];
  const shown = new Set([...path, ...rivals]);
  const others = conversation.everyTurn.filter((turn) => !shown.has(turn));
  const system = summary.system ? [{ message: { role: "system", content: summary.system }, details: {} }] : [];
  const places = new Map([...path, ...others].map((turn, at) => [turn.id, system.length + at]));

  /** @param {Turn} turn @returns {Json} */
  const entry = (turn) => {
    const created = others.length ? turn.created : undefined; // for the order of versions
    const beside = turn === last && rivals.length ? rivals.map(entry) : undefined;
    return {
      message: turn.message,
      details: { ...turn.details, tokens: tokens.get(turn.id), created, rivals: beside },
    };
  };
  /** Only what differs from the newest version being shown. @param {Turn} turn */
  const version = (turn) => {
    const isAtAFork = !conversation.childrenOf(turn.parent).some((each) => shown.has(each));
    const isChosen = isAtAFork && conversation.lastChosenAfter(turn.parent) === turn;
    const isNewest = conversation.childrenOf(turn.parent).at(-1) === turn;
    const isUndone = summary.chosen[turn.parent] === "" && turn.parent !== (last?.id ?? "");
    const flags = isChosen && { chosen: !isNewest || undefined, undone: isUndone || undefined };
    return { after: places.get(turn.parent), ...entry(turn), ...flags };
  };
  const entries = [...system, ...path.map(entry)];
  return inlining({
    format: FORMAT,
    version: VERSION,
    title: summary.name || undefined,
    messages: entries.map((each) => each.message),
    details: entries.map((each) => each.details),
    versions: others.length ? others.map(version) : undefined,
  });
}

/** Our own document, a request's body or a list of messages. Throws if it is none. @param {Json} given */
export function checked(given) {
  const document = Array.isArray(given) ? { messages: given } : given;
  if (document?.format === FORMAT) checkVersion(document);
  if (!Array.isArray(document?.messages) || !listOf(Boolean)(document.versions ?? [])) {
    throw new Error("It holds neither a conversation nor a list of messages.");
  }
  const messages = [...document.messages, ...(document.versions ?? []).map((/** @type {Json} */ each) => each.message)];
  const at = messages.findIndex(faultOf);
  if (at >= 0) throw new Error(`Message ${at + 1} is not an OpenAI message: its ${faultOf(messages[at])} is wrong.`);
  if (!messages.length) throw new Error("It holds no messages.");
  return document;
}

/** @param {Json} document */
export function checkVersion({ version = VERSION }) {
  if (Number(version) !== VERSION) {
    throw new Error(`It is of version ${JSON.stringify(version)}, and this Triptych reads version ${VERSION}.`);
  }
}

/**
 * Saves a checked document as a conversation. The same id gives the same turns, so a repeat adds nothing.
 * @param {Json} given @param {string} panel @param {number} updated @param {string} [id]
 */
export function adopt(given, panel, updated, id = store.newId()) {
  const { messages, details, title, versions } = storing({ ...given, versions: given.versions ?? [] });
  const hasSystem = ["system", "developer"].includes(messages[0]?.role);
  const conversation = new Conversation({
    ...{ id, panel, updated, name: isText(title) ? title : "", opening: "" },
    ...{ system: hasSystem ? textOf(messages[0]) : "", chosen: {} },
  });
  const idAt = (/** @type {Json} */ place) => (Number.isInteger(place) && place >= +hasSystem ? `${id}.${place}` : "");

  /** @param {string} own @param {string} parent @param {Message} message @param {Json} given @param {Json} [more] */
  const add = (own, parent, message, given, more) => {
    // The words matter; damaged statistics do not.
    const sound = Object.entries(given ?? {}).filter(
      ([key, value]) => Object.hasOwn(DETAILS, key) && DETAILS[key](value),
    );
    const { tokens, created = conversation.turns.size, ...details } = Object.fromEntries(sound);
    const files = idsIn([message, details]);
    conversation.save({
      id: own,
      conversation: id,
      parent,
      created,
      message,
      details,
      files,
      hasTokens: !!tokens,
      ...more,
    });
    if (tokens) store.put("tokens", { id: own, conversation: id, tokens });
  };
  for (let at = +hasSystem; at < messages.length; at++) {
    const own = details?.length === messages.length ? details[at] : {};
    const rivals = Array.isArray(own?.rivals)
      ? own.rivals.filter((/** @type {Json} */ each) => !faultOf(each?.message))
      : [];
    const more = rivals.length && at === messages.length - 1 ? { comparison: id } : {};
    add(idAt(at), idAt(at - 1), messages[at], own, more);
    for (const [n, rival] of rivals.entries())
      add(`${idAt(at)}.${n}`, idAt(at - 1), rival.message, rival.details, more);
  }
  /** @type {Summary["chosen"][]} */
  const [chosen, undone] = [{}, {}];
  for (const [n, version] of versions.entries()) {
    const at = messages.length + n;
    const parent = version.after < at ? idAt(version.after) : "";
    add(idAt(at), parent, version.message, version.details);
    if (version.chosen === true) chosen[parent] = undone[parent] = idAt(at);
    if (version.undone === true) chosen[parent] = "";
  }
  for (let at = +hasSystem; at <= messages.length; at++) {
    const shown = at < messages.length ? idAt(at) : "";
    if (conversation.childrenOf(idAt(at - 1)).length > +!!shown) chosen[idAt(at - 1)] = shown;
  }
  const newest = conversation.childrenOf("").at(-1); // which gave it its title, whichever is shown
  conversation.summary = { ...conversation.summary, chosen, undone, opening: newest ? openingOf(newest.message) : "" };
  conversation.isLoaded = true;
  conversations.set(id, conversation);
  conversation.update({});
  return conversation;
}

/** The field that is wrong, if one is. @param {Json} message */
function faultOf(message) {
  if (!ROLES.includes(message?.role)) return "role";
  return Object.keys(MESSAGE).find((field) => message[field] != null && !MESSAGE[field](message[field]));
}
