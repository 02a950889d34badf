// Typed text, spoken from its first sentence on, or saved.
import { Download, html, nothing, Square, Volume2, X } from "../../vendor/libraries.js";
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { bytesOf, download } from "../saving/files.js";
import { recall, remember } from "../saving/memory.js";
import { wavOf } from "../sound/player.js";
import { speaker } from "../sound/speaker.js";
import { failure } from "./alerts.js";
import { box, button } from "./controls.js";
import { voiceControls } from "./voices.js";

const ID = "read aloud";
/** @type {{words: string, again: (text: string) => Promise<void>} | undefined} */
let failed;
/** While a file is being made. @type {{work: AbortController, waiting: string} | undefined} */
let saving;

/** @param {Tab} tab */
export function readAloud({ setup }) {
  const text = recall("read") ?? "";
  const setText = (/** @type {string} */ own) => {
    remember("read", own || null);
    failed = undefined;
    changed();
  };
  const isSpeaking = speaker.saying === ID;
  const readOrStop = () => (isSpeaking ? speaker.hush() : attempt(read, text));
  const saveOrCancel = () => (saving ? saving.work.abort() : attempt(save, text));
  return html`<div class="sheet"><div class="column">
    ${box("Text", text, setText, { rows: 10, hint: "Type or paste what should be read" })}
    <div class="row options">${voiceControls(setup)}</div>
    ${failure(failed?.words, () => failed && attempt(failed.again, text))}
    <div class="actions">
      ${button(isSpeaking ? "Stop" : "Read aloud", readOrStop, { shape: isSpeaking ? Square : Volume2, kind: isSpeaking ? "primary speaking" : "primary" })}
      ${saving || text.trim() ? button(saving ? "Cancel" : ".wav", saveOrCancel, { shape: saving ? X : Download }) : nothing}
      <p class="hint" role="status">${saving ? saving.waiting || "Making the file…" : isSpeaking ? speaker.waiting : ""}</p>
    </div>
  </div></div>`;
}

/** @param {(text: string) => Promise<void>} act @param {string} text */
async function attempt(act, text) {
  failed = undefined;
  try {
    if (!text.trim()) throw new Error("Type some text first.");
    await act(text);
  } catch (error) {
    failed = { words: wordsOf(error), again: act };
  }
  changed();
}

/** @param {string} text */
function read(text) {
  return speaker.say(ID, { text });
}

/** All of it, in the voice that is now chosen, however much was played. @param {string} text */
async function save(text) {
  const own = { work: new AbortController(), waiting: "" };
  const pieces = [];
  saving = own;
  changed();
  try {
    for await (const { sound, waiting } of speaker.voiced({ text }, own.work.signal)) {
      pieces.push(bytesOf(sound));
      own.waiting = waiting;
      changed();
    }
  } finally {
    saving = undefined;
  }
  if (own.work.signal.aborted) return;
  if (!pieces.some((piece) => piece.length)) throw new Error("The text has nothing that can be said.");
  const name = text.slice(0, 40).replace(/[^\p{L}\p{N}]+/gu, " ");
  download([wavOf(pieces)], `${name.trim() || "speech"}.wav`);
}
