// A stored recording or video in a form that this browser plays. The server reads many more formats than it does.
import { addressOf, blobOf, keep } from "../saving/files.js";
import { scratchWith } from "../saving/scratch.js";
import { request } from "../server.js";

/** @typedef {{url: string, medium: string}} Source */

/** @type {Map<string, Promise<Source | undefined>>} */
const sources = new Map();
/** Files are converted in turn. @type {Promise<unknown>} */
let last = Promise.resolve();

/** None for a file with neither sound nor pictures that can be played. @param {string} id */
export function playable(id) {
  const source = sources.get(id) ?? find(id).finally(() => sources.delete(id));
  sources.set(id, source);
  return source;
}

/** @param {string} id */
async function find(id) {
  const copy = `${id}.mp3`; // saving/files.js keeps it for as long as the file itself
  if (await blobOf(copy)) return addressOf(copy);
  const own = await addressOf(id);
  const plays = own && (await trial(own));
  if (plays === "whole") return own;
  const converting = last.then(() => soundOf(id)).catch(() => undefined);
  last = converting;
  const sound = await converting;
  if (sound) return addressOf(keep(sound, scratchWith("files", id), copy));
  return plays ? own : undefined;
}

/** @param {string} id */
async function soundOf(id) {
  const blob = await blobOf(id);
  return blob && (await request("playable", blob)).blob();
}

/** A browser may show a video and leave out its sound. @param {Source} source @returns {Promise<"whole" | "silent" | "">} */
function trial({ url, medium }) {
  /** @type {Json} */
  const media = document.createElement(medium);
  return new Promise((resolve) => {
    media.onerror = () => resolve("");
    media.onloadedmetadata = () => {
      const hasSound = media.mozHasAudio ?? (media.audioTracks ?? media.captureStream?.().getAudioTracks())?.length;
      resolve(medium === "audio" || (hasSound ?? true) ? "whole" : "silent");
      media.removeAttribute("src"); // a page may hold only so many decoders
      media.load();
    };
    Object.assign(media, { preload: "metadata", src: url });
  });
}
