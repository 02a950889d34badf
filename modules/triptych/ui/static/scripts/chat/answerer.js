// Which model answers. That need not be the name that was picked.
import { notify } from "../notices.js";
import { partsOf } from "./messages.js";
import { shortName } from "./settings.js";

/** @typedef {import("./chat.js").Chat} Chat */

/** @param {Chat} chat @param {string} name as it was typed: an id, a URL, or an alias such as gpt-4o */
export async function pick({ models, settings }, name) {
  const model = await models.resolve(name);
  if (!model) return;
  if (model !== name && !name.includes("/")) notify(`Here, “${name}” stands for ${shortName(model)}.`);
  const before = settings.values.model;
  settings.set({ model });
  const isLoaded = await models.load(model);
  if (!isLoaded && settings.values.model === model) settings.set({ model: before });
}

/** Reads the list again. A name that was saved may stand for another model now. @param {Chat} chat */
export async function refreshModels({ models, settings }) {
  await models.refresh();
  const saved = settings.values.model;
  const model = models.listed.length ? await models.resolve(saved) : saved;
  if (model && model !== saved && settings.values.model === saved) settings.set({ model });
}

/** The name of the one that would answer the next message. @param {Chat} chat */
export function answererOf({ conversation: { path }, draft, models, settings, setup }) {
  const picked = settings.values.model;
  const isBlind = models.find(picked)?.abilities?.includes("pictures") === false;
  const parts = [...path.flatMap((turn) => partsOf(turn.message)), ...draft.held.attachments];
  // Only the server knows which files are videos or scans, which it cannot read, and what a remote server runs.
  const at = path.findLastIndex(({ asked, details }) => asked && details.model && !details.error);
  const told = path[at]?.asked?.knobs.model === picked ? path[at].details.model : undefined;
  const known = told ? path.slice(0, at).flatMap((turn) => partsOf(turn.message)) : [];
  const hasNewPictures = parts.some((part) => (part.image_url || part.video_url) && !known.includes(part));
  return isBlind && hasNewPictures ? setup.visionModel : (told ?? picked);
}
