// Export and import.
import { conversations } from "../chat/conversation.js";
import { notify, wordsOf } from "../notices.js";
import { ask } from "../server.js";
import { download } from "./files.js";
import { adopt, checked, checkVersion, documentOf, FORMAT, VERSION } from "./format.js";

const FORMAT_OF_ALL = `${FORMAT}s`;
const PANELS = ["chat", "image", "audio"];

/** @typedef {import("../chat/conversation.js").Conversation} Conversation */

/** @param {Conversation} conversation */
export async function exportOne(conversation) {
  const name = conversation.title.replace(/[^\p{L}\p{N}]+/gu, " ").trim();
  download(
    [JSON.stringify(await documentOf(conversation, "path"), null, 1)],
    `${name.slice(0, 50) || "conversation"}.json`,
  );
}

/** Of every tab. In pieces, since all together may be longer than a string can be. */
export async function exportAll() {
  const pieces = [];
  for (const each of [...conversations.values()].filter(({ summary }) => !summary.deleted)) {
    const { panel, updated } = each.summary;
    try {
      const document = await documentOf(each, "chosenPath");
      if (document.messages.length || document.versions)
        pieces.push(pieces.length ? ",\n" : "", JSON.stringify({ ...document, panel, updated }));
    } catch (error) {
      notify(`“${each.title}” was not exported. ${wordsOf(error)}`);
    }
  }
  const opening = `{"format":"${FORMAT_OF_ALL}","version":${VERSION},"conversations":[\n`;
  download([opening, ...pieces, "\n]}\n"], `conversations-${new Date().toISOString().slice(0, 10)}.json`);
}

/**
 * As new conversations, so nothing is overwritten. `refused` has a sentence on each that could not be read.
 * @param {File} file @param {string} panel @returns {Promise<{added: Conversation[], refused: string[]}>}
 */
export async function importFile(file, panel) {
  // A browser reads only UTF-8. The server reads the rest, and words the error.
  const given = await file
    .text()
    .then(JSON.parse)
    .catch(() => ask("json", file));
  if (given?.format !== FORMAT_OF_ALL) return { added: [adopt(checked(given), panel, Date.now())], refused: [] };
  checkVersion(given);
  if (!Array.isArray(given.conversations)) throw new Error("It holds no list of conversations.");
  const added = [];
  const refused = [];
  for (const [at, each] of given.conversations.entries()) {
    try {
      const document = checked(each);
      const updated = new Date(Number(each.updated)).getTime() || Date.now(); // not every number is a date
      added.push(adopt(document, PANELS.includes(each.panel) ? each.panel : panel, updated));
    } catch (error) {
      const name = typeof each?.title === "string" ? `“${each.title.slice(0, 80)}”` : `Number ${at + 1}`;
      refused.push(`${name} was not imported. ${wordsOf(error)}`);
    }
  }
  return { added, refused };
}
