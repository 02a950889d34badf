// Pictures, documents and recordings. A message names each as `stored:ID`, where an export has a data URL.
import { ask } from "../server.js";
import { isMentioned } from "./memory.js";
import * as store from "./store.js";

export const STORED = "stored:";
const HOLDS_A_FILE = new Set(["url", "image_url", "video_url", "file_data", "recording"]);
const DATA_URL = /^data:([a-z0-9.+/-]+);base64,([A-Za-z0-9+/]*={0,2})$/;
// An SVG or HTML file, opened by its address, would run as this page.
const SAFE_TO_SHOW = /^(image\/(png|jpeg|gif|webp|avif|bmp)|(audio|video)\/[\w.-]+)(;.*)?$/;
const ORPHANS_KEPT_MS = 3_600_000;

/** @type {Map<string, Promise<{url: string, medium: string} | undefined>>} */
const addresses = new Map();

/** @param {Blob} blob @param {string} [id] */
export function keep(blob, id = store.newId()) {
  store.put("files", { id, blob, created: Date.now() });
  return id;
}

/** @param {string} id */
export async function blobOf(id) {
  return (await store.get("files", id))?.blob;
}

/** Its address for an <img>, <audio> or <video>, if it can be one. @param {string} id */
export function addressOf(id) {
  if (!addresses.has(id)) {
    const found = blobOf(id).then((blob) =>
      blob && SAFE_TO_SHOW.test(blob.type)
        ? { url: URL.createObjectURL(blob), medium: blob.type.split("/")[0] }
        : undefined,
    );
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
    if (url.startsWith(STORED)) ids.add(url.slice(STORED.length));
    return url;
  });
  return [...ids];
}

/** @template T @param {T} value */
export function storing(value) {
  return withUrls(value, (url) => {
    const blob = blobIn(url);
    return blob ? STORED + keep(blob) : url;
  });
}

/** @template T @param {T} value */
export async function inlining(value) {
  const urls = new Map();
  for (const id of idsIn(value)) urls.set(STORED + id, await blobOf(id).then((blob) => blob && dataUrl(blob)));
  return withUrls(value, (url) => urls.get(url) ?? url);
}

/** Sends the server those that it no longer has. @param {unknown} value @param {AbortSignal} [signal] */
export async function supply(value, signal) {
  const ids = idsIn(value);
  for (const id of ids.length ? await ask("missing", { ids }, signal) : []) {
    const blob = await blobOf(id);
    if (blob) await ask(`files/${id}`, blob, signal);
  }
}

/** Removes those that nothing names. A new one may be on its way into a message. @param {string[]} [ids] */
export async function sweep(ids) {
  const isOld = (/** @type {Tables["files"]} */ file) => file.created < Date.now() - ORPHANS_KEPT_MS;
  for (const id of ids ?? (await store.all("files")).filter(isOld).map((file) => file.id)) {
    const own = id.replace(/\.mp3$/, ""); // a copy by sound/playable.js goes with its file
    const isUsed = (await store.isInATurn(own)) || (await store.get("transcripts", own)) || isMentioned(own);
    if (!isUsed) for (const each of [own, `${own}.mp3`]) store.remove("files", each);
  }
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
