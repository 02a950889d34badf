// Whose browser this is. Every request carries its secret: the owner's token, or a random one of its own.
import { changed } from "./redraw.js";

export const HEADER = "x-triptych-browser";
const KEPT = "triptych.secret";

/** `isOnItsMachine`: this browser runs where the server does, so its user can probably get the owner's link. */
export const standing = { isOwner: false, isOnItsMachine: false };
let secret = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const settled = settle().catch(() => {});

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
  if (token && (await learnStanding(token))) keep(token);
  else if (token) await learnStanding(secret);
  else learnStanding(secret).catch(() => {});
}

/** @param {string} given */
async function learnStanding(given) {
  const reply = await fetch(new URL("gradio_api/page/standing", location.href), { headers: { [HEADER]: given } });
  Object.assign(standing, await reply.json());
  changed();
  return standing.isOwner;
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
