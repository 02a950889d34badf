// Which tools the owner's MCP servers offer.
import { html, nothing } from "../../vendor/libraries.js";
import { notify, wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { ask } from "../server.js";

/** @type {{tools: string[], absent: string[]} | undefined} */
let offered;

export function ownTools() {
  if (!offered) {
    const filled = { tools: [], absent: [] };
    offered = filled;
    ask("tools").then(
      (overview) => Object.assign(filled, overview) && changed(),
      (error) => notify(wordsOf(error)),
    );
  }
  return [line("From MCP servers", offered.tools), line("No tools came from", offered.absent)];
}

/** @param {string} title @param {string[]} names */
function line(title, names) {
  return names.length ? html`<p class="hint">${title}: ${names.join(", ")}</p>` : nothing;
}
