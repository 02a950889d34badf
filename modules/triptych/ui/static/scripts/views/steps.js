// Tool calls, their results, and the question whether one may run.
import { Check, html, nothing, Wrench, X } from "../../vendor/libraries.js";
import { argumentsOf, awaitedCall, textOf } from "../chat/messages.js";
import { button, icon } from "./controls.js";
import { retryButton, undoButton } from "./turn_actions.js";

/** @param {ToolCall} call @param {boolean} isByHand */
export function toolCall(call, isByHand) {
  return html`<div class="call">${icon(Wrench)}<code>${call.function.name}(${visible(argumentsOf(call))})</code></div>
    ${isByHand ? html`<p class="hint">The next message is this call's result.</p>` : nothing}`;
}

/** @param {Tab} tab @param {Turn} turn @param {boolean} isLast */
export function toolResult(tab, turn, isLast) {
  const { label = "" } = turn.details;
  return html`<details class="step"><summary>${icon(label.startsWith("Result") ? Check : X)}${label}</summary><div class="text">${textOf(turn.message)}</div></details>
    ${isLast && !tab.chat.isBusy ? html`<div class="actions">${retryButton(tab, turn)}${undoButton(tab)}</div>` : nothing}`;
}

/** @param {Tab} tab @param {Turn[]} path */
export function nextStep(tab, path) {
  const { chat } = tab;
  const { runningTool } = chat.conversation;
  if (runningTool) return html`<p class="waiting"><i class="dot ready"></i>Running ${runningTool}…</p>`;
  const { call } = awaitedCall(path) ?? {};
  if (!call || chat.isBusy) return nothing;
  const decide = (/** @type {boolean} */ isApproved) => (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1) return; // a double click must not approve the next call too
    chat.answering().decide(path.at(-1)?.id ?? "", call, isApproved);
    tab.focusBox();
  };
  return html`<div class="approval" role="group" aria-label="Tool call">
    <p>Run <code>${call.function.name}</code> with <code>${visible(argumentsOf(call))}</code>?</p>
    ${button("Decline", decide(false))}${button("Run", decide(true), { kind: "primary" })}</div>`;
}

/** Nobody can approve what they cannot see, or what is shown backwards. @param {string} text */
function visible(text) {
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}]/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
}
