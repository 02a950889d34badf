// Tool calls, their results, and the question whether one may run.
import { Check, html, nothing, Wrench, X } from "../../vendor/libraries.js";
import { retry } from "../chat/actions.js";
import { awaitedCall, giveUp, isCutOff, isLost, standingOf } from "../chat/calls.js";
import { argumentsOf, textOf } from "../chat/messages.js";
import { failure } from "./alerts.js";
import { button, icon } from "./controls.js";
import { marked } from "./marks.js";
import { retryButton, undoButton } from "./turn_actions.js";

/** @param {ToolCall} call @param {boolean} isByHand */
export function toolCall(call, isByHand) {
  return html`<div class="call">${icon(Wrench)}<code>${call.function.name}(${visible(argumentsOf(call))})</code></div>
    ${isByHand ? html`<p class="hint">The next message is this call's result.</p>` : nothing}`;
}

/** @param {Tab} tab @param {Turn} turn @param {boolean} isLast */
export function toolResult(tab, turn, isLast) {
  const { label = "" } = turn.details;
  return html`<details class="step"><summary>${icon(label.startsWith("Result") ? Check : X)}${label}</summary><div class="text">${marked(textOf(turn.message), tab.marks)}</div></details>
    ${isLast && !tab.chat.isBusy ? html`<div class="actions">${retryButton(tab, turn)}${undoButton(tab)}</div>` : nothing}`;
}

/** How the next call stands. The server is asked if this window does not know. @param {Tab} tab @param {Turn[]} path */
export function nextStep(tab, path) {
  const { chat } = tab;
  const { conversation } = chat;
  const awaited = awaitedCall(path);
  if (!awaited || conversation.elsewhere.has(awaited.asking.id)) return nothing;
  const { name } = awaited.call.function;
  const standing = standingOf(conversation, awaited);
  if (chat.isBusy) {
    const isRunning = standing?.state === "running";
    return isRunning ? html`<p class="waiting"><i class="dot ready"></i>Running ${name}…</p>` : nothing;
  }
  if (isLost(conversation, awaited)) return lostCall(tab, awaited);
  const resume = (/** @type {boolean | undefined} */ approved) => {
    if (!chat.isBusy && conversation === chat.conversation) chat.answering().resume(approved);
  };
  if (!standing) {
    queueMicrotask(() => resume(undefined));
    return nothing;
  }
  if (standing.state !== "awaits") {
    return failure(`The state of ${name} is unknown. ${standing.error ?? ""}`, () => resume(undefined));
  }
  const decide = (/** @type {boolean} */ approved) => (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1) return; // a double click must not approve the next call too
    resume(approved);
    tab.focusBox();
  };
  return html`<div class="approval" role="group" aria-label="Tool call">
    <p>Run <code>${name}</code> with <code>${visible(argumentsOf(awaited.call))}</code>?</p>
    ${button("Decline", decide(false))}${button("Run", decide(true), { kind: "primary" })}</div>`;
}

/** @param {Tab} tab @param {import("../chat/calls.js").Awaited} awaited */
function lostCall({ chat }, { asking, call, after }) {
  const goOn = () => chat.goOnFrom(giveUp(chat.conversation, after));
  const why = isCutOff(asking)
    ? "was not run, since the answer was cut off."
    : "is no longer known to the server, so it cannot be run. It may have run already.";
  return html`<div class="approval" role="group" aria-label="Tool call">
    <p>The call <code>${call.function.name}(${visible(argumentsOf(call))})</code> ${why}</p>
    ${button("Ask the model again", () => retry(chat, asking))}${button("Go on without it", goOn, { kind: "primary" })}</div>`;
}

/** Nobody can approve what they cannot see, or what is shown backwards. @param {string} text */
function visible(text) {
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}]/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
}
