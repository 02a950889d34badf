// Pictures, documents and recordings. A message names each as `stored:ID`, where an export has a data URL.
import { ask, TEMPORARY } from "../server.js";
import { newId } from "./changes.js";
import { isMentioned } from "./memory.js";
import { scratchRecord, scratchWith } from "./scratch.js";
import { get, lasting, store } from "./store.js";

export const STORED = "stored:";
const HOLDS_A_FILE = new Set(["url", "image_url", "video_url", "file_data", "recording"]);
const DATA_URL = /^data:([a-z0-9.+/-]+);base64,([A-Za-z0-9+/]*={0,2})$/;
// An SVG or HTML file, opened by its address, would run as this page.
const SAFE_TO_SHOW = /^(image\/(png|jpeg|gif|webp|avif|bmp)|(audio|video)\/[\w.-]+)(;.*)?$/;
const NAMES_A_FILE = /^stored:([!-~]{1,200})$/;

/** @type {Map<string, Promise<{url: string, medium: string} | undefined>>} */
const addresses = new Map();

/** @param {Blob} blob @param {Place} place */
export function keep(blob, place = lasting, id = newId()) {
  place.put("files", { id, blob, created: Date.now() });
  return id;
}

/** @param {string} id */
export async function blobOf(id) {
  return (await get("files", id))?.blob;
}

/** Its address for an <img>, <audio> or <video>, if it can be one. @param {string} id */
export function addressOf(id) {
  if (!addresses.has(id)) {
    const found = blobOf(id).then((blob) => {
      if (!blob) addresses.delete(id); // it may come yet
      if (blob && SAFE_TO_SHOW.test(blob.type))
        return { url: URL.createObjectURL(blob), medium: blob.type.split("/")[0] };
    });
    addresses.set(id, found);
  }
  return addresses.get(id) ?? Promise.resolve(undefined);
}

/** @param {string} base64 */
export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** @param {string} url a data URL @returns {Blob | undefined} */
export function blobIn(url) {
  const [, type, base64] = DATA_URL.exec(url) ?? [];
  return type && base64.length % 4 === 0 ? new Blob([bytesOf(base64)], { type }) : undefined;
}

/** @template T @param {T} value @param {(url: string) => string} change @returns {T} */
function withUrls(value, change) {
  return JSON.parse(JSON.stringify(value), (key, each) =>
    HOLDS_A_FILE.has(key) && typeof each === "string" ? change(each) : each,
  );
}

/** @param {unknown} value */
export function idsIn(value) {
  /** @type {Set<string>} */
  const ids = new Set();
  withUrls(value, (url) => {
    if (NAMES_A_FILE.test(url)) ids.add(url.slice(STORED.length));
    return url;
  });
  return [...ids];
}

/** @template T @param {T} value @param {(blob: Blob) => string} idFor */
export function storing(value, idFor) {
  return withUrls(value, (url) => {
    const blob = blobIn(url);
    return blob ? STORED + idFor(blob) : url;
  });
}

/** Throws if the store cannot be read now. @template T @param {T} value */
export async function inlining(value) {
  const urls = new Map();
  for (const id of idsIn(value)) {
    const file = scratchRecord("files", id) ?? (await store.read("files", { ids: [id] }))[0];
    if (file) urls.set(STORED + id, await dataUrl(file.blob));
  }
  return withUrls(value, (url) => urls.get(url) ?? url);
}

/** Sends the server those that it no longer has. @param {unknown} value @param {AbortSignal} [signal] */
export async function supply(value, signal) {
  const ids = idsIn(value);
  for (const id of ids.length ? await ask("missing", { ids }, signal) : []) {
    const blob = await blobOf(id);
    if (blob) await ask(`files/${id}`, blob, signal, { within: scratchWith("files", id) && TEMPORARY });
  }
}

/** Removes those that nothing names. A copy by sound/playable.js goes with its file. @param {string[]} ids */
export async function sweep(ids) {
  for (const id of new Set(ids.map((each) => each.replace(/\.mp3$/, "")))) {
    if (!isMentioned(id) && !scratchWith("files", id)) await store.release(id);
  }
}

/** Lets go of what was made to show them, and of what the server was sent. @param {string[]} ids */
export function dropCopies(ids) {
  for (const id of ids) {
    addresses.get(id)?.then((found) => found && URL.revokeObjectURL(found.url));
    addresses.delete(id);
  }
  if (ids.length) ask("drop", { ids }, undefined, { keepalive: true }).catch(() => {}); // or they go within the hour
}

/** @param {BlobPart[]} pieces @param {string} name */
export function download(pieces, name) {
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {Blob} blob @returns {Promise<string>} */
function dataUrl(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob.slice(0, blob.size, blob.type.split(";")[0]));
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
  });
}
