// HTML from the server's renderer. Blocks that have not changed are left alone, so a selection outlasts streaming.
import { Directive, directive, noChange, render } from "../../vendor/libraries.js";
import { copyButton } from "./controls.js";
import { markWithin } from "./marks.js";

class Markdown extends Directive {
  #html = "";
  /** @type {string[]} */
  #blocks = [];
  /** @type {RegExp | undefined} */
  #words;

  /** @param {string} _html @param {RegExp} [_words] to be marked */
  render(_html, _words) {
    return noChange;
  }

  /** @param {Json} part @param {[string, RegExp?]} given */
  update({ element }, [html, words]) {
    if (words !== this.#words) [this.#html, this.#words] = ["", words];
    else if (html === this.#html) return noChange;
    const fresh = [...Object.assign(document.createElement("div"), { innerHTML: html }).children];
    const blocks = this.#html ? fresh.map((block) => block.outerHTML) : []; // most are drawn once, and never compared
    let same = 0;
    while (same < blocks.length && blocks[same] === this.#blocks[same]) same++;
    for (const stale of [...element.children].slice(same)) stale.remove();
    for (const block of fresh.slice(same)) {
      if (words) markWithin(block, words);
      element.append(block);
      for (const wide of [block, ...block.querySelectorAll(WIDE)]) if (wide.matches(WIDE)) frame(wide);
    }
    [this.#html, this.#blocks] = [html, blocks];
    return noChange;
  }
}

const WIDE = "pre, table, math[display=block]";
export const markdown = directive(Markdown);

/** It scrolls sideways, by the keyboard too. @param {Element} wide */
function frame(wide) {
  const around = document.createElement("div");
  wide.replaceWith(around);
  if (wide instanceof HTMLPreElement) {
    around.className = "code";
    around.dataset.language = wide.firstElementChild?.className.replace("language-", "") || wide.className || "text";
    render(
      copyButton("Copy the code", () => (wide.textContent ?? "").replace(/\n$/, "")),
      around,
    );
    wide.tabIndex = 0;
  } else {
    Object.assign(around, { className: "wide", tabIndex: 0 });
  }
  around.append(wide);
}
