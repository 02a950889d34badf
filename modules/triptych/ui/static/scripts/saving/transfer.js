// Export and import.
import { conversations } from "../chat/conversation.js";
import { ask } from "../server.js";
import { download } from "./files.js";
import { adopt, checked, checkVersion, documentOf, FORMAT, VERSION } from "./format.js";

const FORMAT_OF_ALL = `${FORMAT}s`;
const PANELS = ["chat", "image", "audio"];

/** @typedef {import("../chat/conversation.js").Conversation} Conversation */

/** @param {Conversation} conversation */
export async function exportOne(conversation) {
  const name = conversation.title.replace(/[^\p{L}\p{N}]+/gu, " ").trim();
  download([JSON.stringify(await documentOf(conversation), null, 1)], `${name.slice(0, 50) || "conversation"}.json`);
}

/** Of every tab. In pieces, since all together may be longer than a string can be. */
export async function exportAll() {
  const pieces = [];
  for (const each of conversations.values()) {
    const { panel, updated, deleted } = each.summary;
    if (!deleted)
      pieces.push(pieces.length ? ",\n" : "", JSON.stringify({ ...(await documentOf(each)), panel, updated }));
  }
  const opening = `{"format":"${FORMAT_OF_ALL}","version":${VERSION},"conversations":[\n`;
  download([opening, ...pieces, "\n]}\n"], `conversations-${new Date().toISOString().slice(0, 10)}.json`);
}

/** As new conversations, so nothing is overwritten. None is saved unless all are good. @param {File} file @param {string} panel */
export async function importFile(file, panel) {
  // A browser reads only UTF-8. The server reads the rest, and words the error.
  const given = await file
    .text()
    .then(JSON.parse)
    .catch(() => ask("json", file));
  if (given?.format !== FORMAT_OF_ALL) return [adopt(checked(given), panel, Date.now())];
  checkVersion(given);
  return [...(given.conversations ?? [])]
    .map(checked)
    .map((each) => adopt(each, PANELS.includes(each.panel) ? each.panel : panel, Number(each.updated) || Date.now()));
}
