// How an answer was asked for. Its turn keeps this, so that Get code can repeat the request.
import { isEmpty } from "./messages.js";

/**
 * With a seed of its own, for where neither the settings nor the server give one.
 * @param {import("./conversation.js").Conversation} conversation @param {Turn} turn as it is before the request
 * @param {{knobs: object, withTools: boolean, closer: boolean}} manner @returns {Asked}
 */
export function askedOf(conversation, { message }, { knobs, withTools, closer }) {
  return {
    system: conversation.summary.system,
    knobs: { ...knobs, fallback_seed: Math.floor(Math.random() * 2 ** 31) },
    withTools,
    closer,
    ...(message.role === "assistant" && !isEmpty(message) && { begun: message }),
  };
}
