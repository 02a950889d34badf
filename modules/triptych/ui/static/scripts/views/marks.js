// The words of a search, marked in a text.
import { html } from "../../vendor/libraries.js";

/** @param {string} text @param {RegExp} [words] with one group, around all of it */
export function marked(text, words) {
  return words ? text.split(words).map((piece, at) => (at % 2 ? html`<mark>${piece}</mark>` : piece)) : text;
}

/** The same, in elements that lit-html did not make. @param {Element} element @param {RegExp} words */
export function markWithin(element, words) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  /** @type {Text[]} */
  const texts = [];
  while (walker.nextNode()) texts.push(/** @type {Text} */ (walker.currentNode));
  const mark = (/** @type {string} */ textContent) => Object.assign(document.createElement("mark"), { textContent });
  for (const text of texts) {
    const pieces = text.data.split(words);
    if (pieces.length > 1 && !text.parentElement?.closest("math"))
      text.replaceWith(...pieces.map((piece, at) => (at % 2 ? mark(piece) : piece)));
  }
}
