// Where conversations are kept, and what stands in the way of that.
import { HardDrive, html, MessageCircleDashed, nothing, TriangleAlert, X } from "../../vendor/libraries.js";
import { changed } from "../redraw.js";
import { BrowserStore } from "../saving/browser_store.js";
import { health } from "../saving/health.js";
import { HomeStore, MANY_CHANGES } from "../saving/home_store.js";
import { recallShared, rememberShared } from "../saving/memory.js";
import { store } from "../saving/store.js";
import { exportAll } from "../saving/transfer.js";
import { LOGGED_OUT } from "../server.js";
import { button, icon, iconButton } from "./controls.js";

const IN_THE_BROWSER = {
  full: "This browser's storage is full, so new messages are not being saved. Export them, then delete some for good.",
  blocked: "This browser does not let the page save anything. Export your conversations before you close it.",
};
const TOLD_OF = "set-aside";

/** As in "erased from…". */
export function placeName() {
  return store instanceof HomeStore ? "the home folder" : "this browser";
}

/** At the foot of the sidebar. */
export function whereKept() {
  return html`<div class="where-kept">${icon(HardDrive)}<p>${whereabouts()}</p></div>`;
}

function whereabouts() {
  if (store instanceof BrowserStore) {
    if (health.browser) return "Not all is saved.";
    return store.isLasting ? "Kept in this browser only." : "Kept in this browser only, until it clears its storage.";
  }
  const { left } = health.moving;
  if (health.home && health.unsent) return "Not all is saved.";
  if (health.moving.error) return "Some are kept in this browser only.";
  if (left) return `Moving ${left.toLocaleString("en")} from this browser to the home folder…`;
  if (health.unsent > MANY_CHANGES) return "Saving to the home folder…";
  const { folder } = /** @type {HomeStore} */ (store);
  return html`Kept in the home folder<small title=${folder}><bdi>${folder}</bdi></small>`;
}

/** Above the message box. @param {Tab} tab */
export function temporaryNote({ chat }) {
  if (!chat.conversation.isTemporary) return nothing;
  return html`<p class="temporary" role="note">${icon(MessageCircleDashed)}<span><b>Temporary chat.</b> Nothing is saved, and it is gone when you leave it.</span></p>`;
}

export function storeTrouble() {
  if (store instanceof HomeStore) return [homeTrouble(store), setAside()];
  return health.browser ? trouble(IN_THE_BROWSER[health.browser], button("Export all", exportAll)) : nothing;
}

/** @param {HomeStore} home */
function homeTrouble(home) {
  const { unsent, moving } = health;
  const cause = health.home || moving.error;
  if (!cause) return nothing;
  const waiting = home.keepsUnsent
    ? "They wait in this browser, which keeps trying."
    : "This window keeps trying, but they are lost if you close it.";
  const sentences = [
    cause,
    health.home && unsent && `Your latest changes are not saved yet. ${waiting}`,
    moving.error && "Earlier conversations are safe in this browser, and will move to the home folder when they can.",
  ];
  const logIn = cause === LOGGED_OUT ? button("Log in", () => location.reload()) : nothing;
  return trouble(sentences.filter(Boolean).join(" "), [logIn, unsent ? button("Export all", exportAll) : nothing]);
}

function setAside() {
  const news = health.setAside.filter((folder) => !recallShared(TOLD_OF)?.includes(folder));
  const dismiss = () => {
    rememberShared(TOLD_OF, health.setAside);
    changed();
  };
  const text = `The home folder's database was damaged, so a new one was begun. The old one is untouched, in ${news.join(" and ")}.`;
  return news.length ? trouble(text, iconButton(X, "Dismiss", dismiss)) : nothing;
}

/** @param {string} text @param {View} remedy */
function trouble(text, remedy) {
  return html`<div class="error trouble" role="alert">${icon(TriangleAlert)}<p>${text}</p>${remedy}</div>`;
}
