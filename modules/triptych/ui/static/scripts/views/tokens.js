// An answer coloured by how likely each token was. Picking an alternative regrows it from there.
import { html, nothing } from "../../vendor/libraries.js";
import { regrow, tokensOf } from "../chat/actions.js";
import { changed, onceDrawn } from "../redraw.js";

/** @type {WeakMap<Turn, Token[] | undefined>} */
const known = new WeakMap();

export const tokenView = {
  /** Of the turn that is shown so. */
  id: "",
  /** The token whose alternatives are open. */
  at: -1,
  /** @param {Turn} turn */
  toggle({ id }) {
    [this.id, this.at] = [this.id === id ? "" : id, -1];
    changed();
  },
};

/** Nothing until they have been read. @param {Tab} tab @param {Turn} turn */
export function tokens(tab, turn) {
  if (!known.has(turn)) {
    known.set(turn, undefined);
    tokensOf(turn).then((found) => known.set(turn, found) && changed());
  }
  const all = known.get(turn);
  if (!all) return undefined;
  const select = (/** @type {number} */ at) => {
    tokenView.at = at;
    onceDrawn(() => placeAlternatives(tab));
  };
  const pressed = (/** @type {KeyboardEvent} */ event) => {
    const { at } = tokenView;
    const last = all.length - 1;
    const next = { ArrowRight: Math.min(last, at + 1), ArrowLeft: Math.max(0, at - 1), Home: 0, End: last, Escape: -1 }[
      event.key
    ];
    if (next === undefined || (next < 0 && at < 0)) return;
    event.preventDefault();
    select(next);
    tab.focus(".tokens");
  };
  const left = (/** @type {Json} */ { currentTarget, relatedTarget }) =>
    currentTarget.contains(relatedTarget) || select(-1);
  const token = (/** @type {Token} */ [text, probability], /** @type {number} */ at) =>
    html`<span role="option" id="token-${at}" aria-selected=${at === tokenView.at} title=${percent(probability)} style="--p: ${probability}"
      @click=${() => select(at === tokenView.at ? -1 : at)}>${text}</span>`;
  return html`<div class="token-view" @keydown=${pressed} @focusout=${left}>
    <p class="legend">Unlikely<i></i>Likely<span>Pick a token for its alternatives.</span></p>
    <div class="tokens text" role="listbox" tabindex="0" aria-label="Tokens" aria-orientation="horizontal"
      aria-activedescendant=${tokenView.at < 0 ? nothing : `token-${tokenView.at}`}>${all.map(token)}</div>
    ${all[tokenView.at] ? alternatives(tab, turn, all, tokenView.at) : nothing}</div>`;
}

/** @param {Tab} tab @param {Turn} turn @param {Token[]} all @param {number} at */
function alternatives(tab, turn, all, at) {
  const option = (/** @type {[string, number]} */ picked) => {
    const pick = () => {
      const begun = regrow(tab.chat, turn, all, at, picked);
      if (begun) tokenView.toggle(begun);
    };
    return html`<button type="button" aria-current=${picked[0] === all[at][0]} style="--p: ${picked[1]}"
      @click=${pick}><code>${JSON.stringify(picked[0])}</code>${percent(picked[1])}</button>`;
  };
  return html`<div class="alternatives" tabindex="-1" role="group" aria-label="Alternatives"><p class="label">Regrow from here with</p>${all[at][2].map(option)}</div>`;
}

/** @param {Tab} tab */
function placeAlternatives(tab) {
  const [list, token] = [tab.find(".alternatives"), tab.find(".tokens [aria-selected=true]")];
  if (!list || !token) return;
  list.style.cssText = `--left: ${token.offsetLeft}px; top: ${token.offsetTop + token.offsetHeight + 4}px`;
  list.scrollIntoView({ block: "nearest" });
}

/** @param {number} share */
function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}
