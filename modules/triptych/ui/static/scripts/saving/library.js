// All the saved conversations: loading and deleting them, and keeping up with other windows.
import { Conversation, conversations } from "../chat/conversation.js";
import { sweep } from "./files.js";
import { moveOldConversations } from "./first_store.js";
import { remember, rememberShared } from "./memory.js";
import * as store from "./store.js";

export const DAYS_IN_THE_BIN = 7;

store.watchers.add(({ table, id, record }) => {
  if (table === "turns") {
    const owner = record ? conversations.get(record.conversation) : find((each) => each.turns.has(id));
    owner?.receive(id, record);
  } else if (table === "conversations") {
    const known = conversations.get(id);
    if (!record || record.deleted) known?.work?.abort();
    if (!record) conversations.delete(id);
    else if (known) known.summary = record;
    else conversations.set(id, new Conversation(record));
  }
});

export const loaded = (async () => {
  for (const summary of await store.all("conversations")) conversations.set(summary.id, new Conversation(summary));
  await moveOldConversations().catch(store.report);
})();

loaded.then(async () => {
  const limit = Date.now() - DAYS_IN_THE_BIN * 86_400_000;
  for (const each of conversations.values()) if ((each.summary.deleted ?? limit) < limit) await destroy(each);
  await sweep().catch(store.report);
});

/** @param {(conversation: Conversation) => boolean} test */
function find(test) {
  return [...conversations.values()].find(test);
}

/** Newest first. @param {string} panel @param {boolean} [deleted] */
export function listed(panel, deleted = false) {
  return [...conversations.values()]
    .filter(({ summary }) => summary.panel === panel && !!summary.deleted === deleted)
    .sort((a, b) => b.summary.updated - a.summary.updated);
}

/** For good. @param {Conversation} conversation */
export async function destroy(conversation) {
  const turns = await store.all("turns", conversation.id);
  conversations.delete(conversation.id);
  store.remove("conversations", conversation.id);
  for (const { id } of turns) {
    store.remove("turns", id);
    store.remove("tokens", id);
  }
  remember(`draft.${conversation.id}`, null);
  rememberShared(`edit.${conversation.id}`, null);
  await sweep(turns.flatMap((turn) => turn.files));
}
