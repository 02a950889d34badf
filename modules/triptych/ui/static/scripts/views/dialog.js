// One modal window at a time.
import { html, nothing, X } from "../../vendor/libraries.js";
import { changed, onceDrawn } from "../redraw.js";
import { button, iconButton } from "./controls.js";

/** @type {{title: string, view: () => View, onClose?: () => void} | undefined} */
let shown;
const element = () => /** @type {HTMLDialogElement | null} */ (document.querySelector("#page dialog"));

/** @param {string} title @param {() => View} view @param {() => void} [onClose] */
export function openDialog(title, view, onClose) {
  shown?.onClose?.();
  shown = { title, view, onClose };
  onceDrawn(() => element()?.showModal());
}

/** @param {string} action the title, and the button @param {string} question @param {() => unknown} act */
export function confirm(action, question, act) {
  const agree = () => {
    closeDialog();
    act();
  };
  openDialog(
    action,
    () => html`<p class="question">${question}</p>
      <div class="choices">${button("Cancel", closeDialog)}${button(action, agree, { kind: "dangerous" })}</div>`,
  );
}

export function closeDialog() {
  element()?.close();
}

export function dialog() {
  if (!shown) return nothing;
  const own = shown;
  const closed = () => {
    own.onClose?.();
    if (shown === own) shown = undefined;
    changed();
  };
  const clicked = (/** @type {Event} */ event) => event.target === event.currentTarget && closeDialog();
  return html`<dialog aria-label=${own.title} @close=${closed} @click=${clicked}><div>
    <div class="row"><h2>${own.title}</h2>${iconButton(X, "Close", closeDialog)}</div>${own.view()}</div></dialog>`;
}
