// Whose browser this is. Every request carries its secret: the owner's token, or a random one of its own.
import { changed } from "./redraw.js";

export const HEADER = "x-triptych-browser";
const KEPT = "triptych.secret";
const ASKED_AGAIN_MS = 1000;

/** `isOnItsMachine`: this browser runs where the server does, so its user can probably get the owner's link. */
export const standing = { isOwner: false, isOnItsMachine: false };
let secret = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
/** By when `standing` is known. */
export const settled = settle();

// Another window came by the link, or cleared the storage. If that changes whose page this is, it starts again.
addEventListener("storage", async ({ key }) => {
  if (key === KEPT && (await standingOf(await browserSecret())).isOwner !== standing.isOwner) location.reload();
});

/** For what the page cannot start without. @template T @param {() => Promise<T>} task @returns {Promise<T>} */
export function persistently(task) {
  return task().catch(() => new Promise((resolve) => setTimeout(() => resolve(persistently(task)), ASKED_AGAIN_MS)));
}

export async function browserSecret() {
  await settled;
  return kept() ?? secret; // another window may have come by the link since
}

/** A token from the address is kept only if it is the owner's: else whoever sent the link would know the secret. */
async function settle() {
  const address = new URL(location.href);
  const token = address.searchParams.get("token");
  address.searchParams.delete("token");
  if (token) history.replaceState(history.state, "", address);
  keep(kept() ?? secret);
  if (token && Object.assign(standing, await standingOf(token)).isOwner) keep(token);
  else Object.assign(standing, await standingOf(secret));
  changed();
}

/** An error is no answer: the owner would be shown none of their conversations. @param {string} given @returns {Promise<typeof standing>} */
function standingOf(given) {
  return persistently(async () => {
    const reply = await fetch(new URL("gradio_api/page/standing", location.href), { headers: { [HEADER]: given } });
    if (reply.status >= 500) throw new Error(reply.statusText);
    return { isOwner: false, isOnItsMachine: false, ...(await reply.json()) };
  });
}

function kept() {
  try {
    return localStorage.getItem(KEPT);
  } catch {
    return null;
  }
}

/** Where storage is blocked, it lasts as long as the page. @param {string} given */
function keep(given) {
  secret = given;
  try {
    localStorage.setItem(KEPT, given);
  } catch {}
}
