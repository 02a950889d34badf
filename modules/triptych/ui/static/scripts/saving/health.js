// What keeps work from being saved, for views/alerts.js.
import { changed } from "../redraw.js";

export const health = {
  /** Of this browser's storage. @type {"" | "full" | "blocked"} */
  browser: "",
  /** Why the home folder cannot be used now. */
  home: "",
  /** How many changes the home folder does not have yet. */
  unsent: 0,
  /** Where damaged databases were put. @type {string[]} */
  setAside: [],
  /** How many conversations and transcripts are yet to move from this browser to the home folder, and why they wait. */
  moving: { left: 0, error: "" },
};

/** Of this browser's storage. @param {unknown} error @returns {undefined} */
export function report(error) {
  health.browser = /** @type {Error} */ (error)?.name === "QuotaExceededError" ? "full" : "blocked";
  changed();
}
