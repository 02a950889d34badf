// Tool calls that have no result yet. The server keeps their state (ui/kept_calls.py); this is what it last said.
import { changed } from "../redraw.js";
import { openCalls } from "./messages.js";

const FORGOTTEN = "The outcome is unknown, so the call may have taken effect. Its result was lost.";
const CUT_OFF = "This call was not run, since the answer was cut off.";

/** @typedef {import("./conversation.js").Conversation} Conversation */
/** @typedef {{asking: Turn, call: ToolCall, position: number, after: string}} Awaited `after` is the turn that its result follows */
/** @typedef {{state: "unknown" | "awaits" | "running" | "forgotten", error?: string}} Standing */

/** @type {WeakMap<Conversation, Standing & {of: string}>} */
const standings = new WeakMap();
/** How many this window has had. Any call may change which tools its server offers. */
export let results = 0;

/** The next call of the last answer, if it is the server's to run. @param {Turn[]} line @returns {Awaited | undefined} */
export function awaitedCall(line) {
  const asking = line.findLast((turn) => turn.message.role !== "tool");
  const [call] = openCalls(line);
  if (!call || !asking?.details.runnable?.includes(call.function.name) || asking.comparison) return undefined;
  return { asking, call, position: asking.message.tool_calls?.indexOf(call) ?? 0, after: line.at(-1)?.id ?? "" };
}

/** None if the server was never asked, or another window has since seen it run. @param {Conversation} conversation @param {Awaited} awaited */
export function standingOf(conversation, awaited) {
  const standing = standings.get(conversation);
  return standing?.of === keyOf(awaited) ? standing : undefined;
}

/** Of the call that comes after this turn. @param {Conversation} conversation @param {string} after @param {Standing} standing */
export function noteStanding(conversation, after, standing) {
  const awaited = awaitedCall(conversation.lineTo(after));
  if (!awaited) return;
  if (standing.state === "running" && awaited.asking.running !== awaited.position) {
    conversation.revise(awaited.asking.id, { running: awaited.position });
    awaited.asking = { ...awaited.asking, running: awaited.position };
  }
  standings.set(conversation, { ...standing, of: keyOf(awaited) });
  changed();
}

/** Such as after a restart, or in an imported conversation. @param {Conversation} conversation @param {Awaited} awaited */
export function isLost(conversation, awaited) {
  return !awaited.asking.ticket || standingOf(conversation, awaited)?.state === "forgotten";
}

/** @param {Turn} asking */
export function isCutOff({ details }) {
  return details.finish_reason === "length";
}

/**
 * Its id is the same in every window, so it is added once. Returns that id.
 * @param {Conversation} conversation @param {string} after @param {{position: number, content: string, label: string}} result
 */
export function addResult(conversation, after, { position, content, label }) {
  const asking = conversation.lineTo(after).findLast((turn) => turn.message.role !== "tool");
  results += 1;
  const id = `${asking?.id}.result.${position}`;
  const tool_call_id = asking?.message.tool_calls?.[position]?.id;
  if (conversation.turns.get(id)?.parent !== after) {
    const own = conversation.turns.has(id) ? {} : { id }; // a typed result before it was edited
    return conversation.add(after, { role: "tool", tool_call_id, content }, { ...own, details: { label } }).id;
  }
  return id;
}

/** Tells the model what is known of the calls that are lost. Returns the last turn's id. @param {Conversation} conversation @param {string} after @returns {string} */
export function giveUp(conversation, after) {
  const awaited = awaitedCall(conversation.lineTo(after));
  if (!awaited) return after;
  const [content, ending] = isCutOff(awaited.asking) ? [CUT_OFF, "was not run"] : [FORGOTTEN, "has an unknown outcome"];
  const label = `${awaited.call.function.name} ${ending}`;
  return giveUp(conversation, addResult(conversation, after, { position: awaited.position, content, label }));
}

/** @param {Awaited} awaited */
function keyOf({ after, asking }) {
  return `${after} ${asking.running}`;
}
