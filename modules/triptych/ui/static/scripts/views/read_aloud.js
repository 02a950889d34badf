// Typed text, spoken from its first sentence on.
import { Download, html, nothing, Square, Volume2 } from "../../vendor/libraries.js";
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { download } from "../saving/files.js";
import { recall, remember } from "../saving/memory.js";
import { wavOf } from "../sound/player.js";
import { speaker } from "../sound/speaker.js";
import { failure } from "./alerts.js";
import { box, button } from "./controls.js";
import { voiceControls } from "./voices.js";

const ID = "read aloud";
/** @type {{text: string, pieces: string[], error: string, isMade: boolean}} */
let reading = { text: "", pieces: [], error: "", isMade: false };

/** @param {Tab} tab */
export function readAloud({ setup }) {
  const text = recall("read") ?? "";
  const setText = (/** @type {string} */ own) => {
    remember("read", own || null);
    changed();
  };
  const isSpeaking = speaker.saying === ID;
  const readOrStop = (/** @type {MouseEvent} */ { detail }) => (isSpeaking ? detail > 1 || speaker.hush() : read(text));
  const name =
    reading.text
      .slice(0, 40)
      .replace(/[^\p{L}\p{N}]+/gu, " ")
      .trim() || "speech";
  const save = () => download([wavOf(reading.pieces)], `${name}.wav`);
  return html`<div class="sheet"><div class="column">
    ${box("Text", text, setText, { rows: 10, hint: "Type or paste what should be read" })}
    <div class="row options">${voiceControls(setup)}</div>
    ${failure(reading.error, () => read(text))}
    <div class="actions">
      ${button(isSpeaking ? "Stop" : "Read aloud", readOrStop, { shape: isSpeaking ? Square : Volume2, kind: "primary" })}
      ${reading.isMade && reading.pieces.some(Boolean) ? button(".wav", save, { shape: Download }) : nothing}
      <p class="hint" role="status">${isSpeaking ? speaker.waiting : ""}</p>
    </div>
  </div></div>`;
}

/** @param {string} text */
async function read(text) {
  const own = { text, pieces: [], error: text.trim() ? "" : "Type some text first.", isMade: false };
  reading = own;
  try {
    if (!own.error) await speaker.say(ID, { text }, own.pieces);
  } catch (error) {
    own.error = wordsOf(error);
  }
  own.isMade = true;
  changed();
}
