// The hands-free call: its button, and while it lasts its state, level and captions.
import { guard, html, Mic, MicOff, nothing, Phone, PhoneOff } from "../../vendor/libraries.js";
import { changed } from "../redraw.js";
import { Call } from "../sound/call.js";
import { prepareCapture } from "../sound/capture.js";
import { speaker } from "../sound/speaker.js";
import { button, iconButton } from "./controls.js";

const STATES = {
  connecting: "Connecting…",
  listening: "Listening",
  hearing: "Listening",
  thinking: "Thinking",
  speaking: "Speaking",
};

/** @param {Tab} tab */
export function callBar(tab) {
  const { chat } = tab;
  const { call } = chat;
  if (!call) {
    const prepare = () => void prepareCapture(speaker.player.context).catch(() => {}); // a call would try again, and say why
    return html`<div class="dial">${guard([], prepare)}${button("Start a call", () => dial(tab), { shape: Phone, kind: "primary" })}</div>`;
  }
  const mute = () => {
    call.isMuted = !call.isMuted;
    changed();
  };
  const end = () => {
    call.hangUp();
    tab.focus(".dial button");
  };
  const state = call.isMuted && call.state === "listening" ? "muted" : call.state;
  return html`<div class="call-bar" data-state=${state} role="group" aria-label="Call">
    <div class="level" aria-hidden="true"><i></i><i></i><i></i><i></i><i></i></div>
    <div class="words"><b role="status">${state === "muted" ? "Muted" : STATES[state]}</b><p class="caption" dir="auto">${call.caption}</p></div>
    ${iconButton(call.isMuted ? MicOff : Mic, "Mute", mute, { isOn: call.isMuted, kind: "mute" })}
    ${iconButton(PhoneOff, "End the call", end, { kind: "hang-up" })}
    ${call.hint ? html`<p class="hint" role="status">${call.hint}</p>` : nothing}
  </div>`;
}

/** @param {Tab} tab */
function dial(tab) {
  const call = new Call(tab.chat, tab.dictation);
  let [frames, peak, shown] = [0, 0, 0];
  call.onLevel = (level) => {
    peak = Math.max(peak, level);
    if (++frames % 4) return; // each paint takes time from the model
    const height = Math.round(8 * Math.min(1, Math.sqrt(5 * peak))) / 8;
    if (height !== shown) tab.find(".level")?.style.setProperty("--level", String(height));
    [peak, shown] = [0, height];
  };
  call.dial();
  tab.focus(".call-bar .mute");
}
