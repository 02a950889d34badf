// The home folder over HTTP: ui/home_routes.py.
import { ask, request } from "../server.js";

const PATIENCE_MS = 20_000; // after which a server that hangs is said not to have saved

/** @typedef {import("./changes.js").Change} Change */

/** @param {string} route @param {object} [body] @param {{keepalive?: boolean}} [options] @returns {Promise<Json>} */
export function askHome(route, body, options) {
  return ask(`home/${route}`, body, AbortSignal.timeout(PATIENCE_MS), options);
}

/** @type {Store["read"]} */
export async function read(table, { ids, conversations }) {
  if (table === "files") return /** @type {Json} */ ((await Promise.all((ids ?? []).map(readFile))).flat());
  return askHome("read", { table, ids, conversations });
}

/**
 * All or none, and on disk when it answers. `gone` are those that had been deleted for good.
 * @param {Change[]} changes @param {{keepalive?: boolean}} [options]
 * @returns {Promise<{revision: number, gone: string[], conversations: Summary[]}>}
 */
export function write(changes, options) {
  return askHome(
    "write",
    { changes: changes.map(({ table, id, record, base }) => ({ table, id, record, base })) },
    options,
  );
}

/** @param {Tables["files"]} file */
export async function writeFile({ id, blob }) {
  await request(`home/files/${encodeURIComponent(id)}`, blob);
}

/** @param {string} id */
async function readFile(id) {
  try {
    const response = await request(`home/files/${encodeURIComponent(id)}`);
    const [blob, type] = [await response.blob(), decodeURIComponent(response.headers.get("x-file-type") ?? "")];
    return [{ id, blob: blob.slice(0, blob.size, type), created: 0 }];
  } catch (error) {
    if (/** @type {Json} */ (error).status === 404) return [];
    throw error;
  }
}
