// Which tools the owner's MCP servers offer.
import { html, nothing } from "../../vendor/libraries.js";
import { results } from "../chat/calls.js";
import { notify, wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { ask } from "../server.js";

/** @type {{tools: string[], absent: string[]}} */
const offered = { tools: [], absent: [] };
let askedFor = "";

/** @param {string} model which may be a preset with tools of its own */
export function ownTools(model) {
  const occasion = `${results} ${model}`;
  if (askedFor !== occasion) {
    askedFor = occasion;
    ask(`tools?model=${encodeURIComponent(model)}`).then(
      (overview) => askedFor === occasion && Object.assign(offered, overview) && changed(),
      (error) => notify(wordsOf(error)),
    );
  }
  return [line("From MCP servers", offered.tools), line("No tools came from", offered.absent)];
}

/** @param {string} title @param {string[]} names */
function line(title, names) {
  return names.length ? html`<p class="hint">${title}: ${names.join(", ")}</p>` : nothing;
}
