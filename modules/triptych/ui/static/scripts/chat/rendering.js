// Answers that came with no HTML, from the terminal, a file, an edit or a call, are plain text until the server renders them.
import { changed } from "../redraw.js";
import { ask } from "../server.js";
import { isEmpty, textOf } from "./messages.js";

const AT_ONCE = 200;
/** @type {WeakSet<Message>} */
const asked = new WeakSet();

/** @param {import("./conversation.js").Conversation} conversation @param {Turn[]} turns */
export async function renderMissing(conversation, turns) {
  const due = turns.filter(({ id, message, html }) => {
    const isGrowing = conversation.writing.has(id) || conversation.elsewhere.has(id);
    return html === undefined && message.role === "assistant" && !isEmpty(message) && !isGrowing && !asked.has(message);
  });
  for (const { message } of due) asked.add(message);
  due.reverse(); // the newest are in view
  while (due.length) {
    const answers = due
      .slice(0, AT_ONCE)
      .map(({ message }) => ({ text: textOf(message), reasoning: message.reasoning_content }));
    const rendered = await ask("render", { answers }).catch(() => null);
    if (!rendered) return;
    for (const [at, { id, message }] of due.splice(0, rendered.length).entries()) {
      const { html, reasoning_html: reasoningHtml } = rendered[at];
      const turn = conversation.turns.get(id);
      if (turn?.message !== message) continue;
      // A terminal may still be adding to it, and would leave the HTML behind.
      if (turn.isUnfinished) conversation.set(id, { ...turn, html, reasoningHtml });
      else conversation.revise(id, { html, reasoningHtml });
      changed();
    }
  }
}
