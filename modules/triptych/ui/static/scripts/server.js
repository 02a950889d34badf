// The page's own routes: ui/page_routes.py.
import { browserSecret, HEADER } from "./owner.js";

export const APP = new URL(".", location.href).href;
export const ROUTES = `${APP}gradio_api/page/`;
export const LOGGED_OUT = "You are no longer logged in.";
export const UNREACHABLE = "The server cannot be reached.";
export const TEMPORARY = "temporary";
const BROKEN_OFF = "The connection to the server was lost.";
const LEAVING_MS = 200; // a reload breaks a stream too, but is then gone before that is saved as an error

/** @typedef {{within?: string, keepalive?: boolean}} Options `within` is a conversation's id, or TEMPORARY */

/** @param {string} route @param {object} [body] a file, or JSON @param {AbortSignal} [signal] @param {Options} [options] */
export async function request(route, body, signal, { within, keepalive } = {}) {
  const sent = body instanceof Blob ? body : JSON.stringify(body);
  const headers = {
    ...(await quotaHeaders()),
    [HEADER]: await browserSecret(),
    ...(within && { "x-triptych-conversation": within }),
  };
  const options = { method: body ? "POST" : "GET", body: sent, signal, headers, keepalive };
  const response = await fetch(ROUTES + route, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (response.ok) return response;
  if (response.status === 401) throw new Error(LOGGED_OUT);
  const refusal = await response.json().catch(() => ({}));
  const fallback = response.status >= 502 ? UNREACHABLE : `The server refused that (${response.status}).`;
  const error = new Error(refusal.error?.message ?? refusal.error ?? fallback);
  throw Object.assign(error, { status: response.status, code: refusal.error?.code });
}

/** @param {string} route @param {object} [body] @param {AbortSignal} [signal] @param {Options} [options] @returns {Promise<Json>} */
export async function ask(route, body, signal, options) {
  return (await request(route, body, signal, options)).json();
}

/**
 * Each line of a streamed reply. It ends quietly when stopped, and throws if it fails or breaks off.
 * @param {string} route @param {object} body @param {AbortSignal} signal @param {Options} [options] @returns {AsyncGenerator<Json>}
 */
export async function* follow(route, body, signal, options) {
  try {
    const reader = (await request(route, body, signal, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; ) {
      const piece = await reader?.read().catch(() => undefined);
      if (!piece && !signal.aborted) await new Promise((resolve) => setTimeout(resolve, LEAVING_MS));
      if (!piece || piece.done) throw new Error(BROKEN_OFF);
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop() ?? "";
      for (const news of lines.filter(Boolean).map((line) => JSON.parse(line))) {
        if (signal.aborted) return;
        if (news.error) throw new Error(news.error);
        yield news;
        if (news.done) return;
      }
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

/** On ZeroGPU, the Hub's page around ours says whose quota a request uses. @returns {Promise<HeadersInit>} */
async function quotaHeaders() {
  if (!("supports_zerogpu_headers" in window)) return {};
  const { port1, port2 } = new MessageChannel();
  parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data ?? {});
  });
}
