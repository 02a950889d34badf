// Export and import.
import { Conversation } from "../chat/conversation.js";
import { notify, wordsOf } from "../notices.js";
import { ask } from "../server.js";
import { inBatches } from "./changes.js";
import { download } from "./files.js";
import { adopt, changesFor, checked, checkVersion, documentOf, FORMAT, tokensIn, VERSION } from "./format.js";
import { everyConversation, PANELS } from "./library.js";

const FORMAT_OF_ALL = `${FORMAT}s`;
const READ_AT_ONCE = 100;

/** @param {Conversation} conversation */
export async function exportOne(conversation) {
  const name = conversation.title.replace(/[^\p{L}\p{N}]+/gu, " ").trim();
  try {
    await Conversation.loadAll([conversation]);
    const document = await documentOf(conversation, "path", await tokensIn([conversation]));
    download([JSON.stringify(document, null, 1)], `${name.slice(0, 50) || "conversation"}.json`);
  } catch (error) {
    notify(`It was not exported. ${wordsOf(error)}`);
  }
}

/** Of every tab. In pieces, since all together may be longer than a string can be. */
export async function exportAll() {
  const pieces = [];
  const failures = [];
  const { all, error } = await everyConversation();
  if (error) notify(`Older conversations may be missing from the export. ${error}`);
  for (const batch of inBatches(all, READ_AT_ONCE)) {
    const error = await Conversation.loadAll(batch).catch((thrown) => thrown);
    const tokens = await tokensIn(batch);
    for (const each of batch) {
      const { panel, updated } = each.summary;
      try {
        if (!each.isLoaded) throw error;
        const document = await documentOf(each, "chosenPath", tokens);
        if (document.messages.length || document.versions)
          pieces.push(pieces.length ? ",\n" : "", JSON.stringify({ ...document, panel, updated }));
      } catch (error) {
        failures.push(`“${each.title}” was not exported. ${wordsOf(error)}`);
      }
    }
  }
  if (failures.length) notify(failures[0] + (failures.length > 1 ? ` Nor were ${failures.length - 1} more.` : ""));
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
  if (given?.format !== FORMAT_OF_ALL)
    return { added: [adopt(changesFor(checked(given), panel, Date.now()))], refused: [] };
  checkVersion(given);
  if (!Array.isArray(given.conversations)) throw new Error("It holds no list of conversations.");
  const added = [];
  const refused = [];
  for (const [at, each] of given.conversations.entries()) {
    try {
      const document = checked(each);
      const updated = new Date(Number(each.updated)).getTime() || Date.now(); // not every number is a date
      added.push(adopt(changesFor(document, PANELS.includes(each.panel) ? each.panel : panel, updated)));
    } catch (error) {
      const name = typeof each?.title === "string" ? `“${each.title.slice(0, 80)}”` : `Number ${at + 1}`;
      refused.push(`${name} was not imported. ${wordsOf(error)}`);
    }
  }
  return { added, refused };
}
