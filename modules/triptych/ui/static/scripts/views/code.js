// Get code: the last request, for each client.
import { html } from "../../vendor/libraries.js";
import { questionOf } from "../chat/writing.js";
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { supply } from "../saving/files.js";
import { recall, remember } from "../saving/memory.js";
import { APP, ask } from "../server.js";
import { failure } from "./alerts.js";
import { copyButton, segments } from "./controls.js";
import { openDialog } from "./dialog.js";

const STYLES = {
  triptych: "triptych",
  openai: "openai",
  gradio_client: "gradio_client",
  curl: "curl",
  prompt: "Exact prompt",
};

/** @param {import("../chat/chat.js").Chat} chat */
export function showCode(chat) {
  const { path } = chat.conversation;
  const line = path.slice(0, path.findLastIndex((turn) => turn.message.role !== "assistant") + 1);
  const { manner } = chat.answering();
  const question = questionOf(chat.conversation, line, { ...manner, knobs: { ...manner.knobs, voice: undefined } });
  if (!line.length) question.messages.push({ role: "user", content: chat.draft.held.text || "Hello" });
  let shown = { style: "", text: "", note: "", error: "" };

  const show = async (/** @type {string} */ style) => {
    const own = { style, text: "", note: "", error: "" };
    shown = own;
    remember("code", style);
    changed();
    try {
      await supply(question.messages);
      Object.assign(own, await ask("inspect", { ...question, style, url: APP.replace(/\/$/, "") }));
    } catch (error) {
      own.error = wordsOf(error);
    }
    changed();
  };
  show(recall("code") ?? "triptych");
  openDialog(
    "Get code",
    () => html`${segments("Client", shown.style, STYLES, show)}${failure(shown.error, () => show(shown.style))}
    <div class="code snippet" data-language=${shown.note}>${copyButton("Copy the code", () => shown.text)}<pre tabindex="0">${folded(shown.text)}</pre></div>`,
  );
}

/** A file's base64 is part of the code, but would bury the rest. @param {string} code */
function folded(code) {
  return code
    .split(/(?<=;base64,)([\w+/=]+)/)
    .map((part, at) => (at % 2 ? html`<span class="folded">${part}</span>` : part));
}
