// A tab's settings, and the requests that they ask for. Only what was changed is kept, so the rest follows the server.
import { changed } from "../redraw.js";
import { recall, remember } from "../saving/memory.js";

const TEMPERATURE = 0.7;
export const COMPARISONS = {
  off: "Off",
  samples: "Three samples",
  temperatures: "Two temperatures",
  models: "Two models",
};

/** @typedef {ReturnType<typeof defaultsOf>} Values */

/** @param {Setup} setup */
function defaultsOf(setup) {
  return {
    ...{ model: setup.model, temperature: TEMPERATURE, top_p: 1, max_tokens: "", seed: "", json_schema: "", tools: "" },
    ...{ compare: "off", otherModel: "", otherTemperature: 1.2, closer: false },
    ...{ thinking: true, aloud: setup.panel === "audio" && setup.canSpeak },
  };
}

/** The same in every tab. */
export const voice = {
  /** @returns {{voice: string, speed: number}} */
  get values() {
    return { voice: "default", speed: 1, ...recall("voice") };
  },
  /** @param {{voice?: string, speed?: number}} change */
  set(change) {
    remember("voice", { ...recall("voice"), ...change });
    changed();
  },
};

export class Settings {
  /** @param {Setup} setup */
  constructor(setup) {
    this.setup = setup;
    this.key = `settings.${setup.panel}`;
  }

  /** @returns {Values} */
  get values() {
    return { ...defaultsOf(this.setup), ...recall(this.key) };
  }

  /** @param {Partial<Values>} change */
  set(change) {
    remember(this.key, { ...recall(this.key), ...change });
    changed();
  }

  reset() {
    remember(this.key, { model: this.values.model });
    changed();
  }

  /** `Knobs` in ui/asking.py. A slider that was never moved leaves the choice to the model's own config. */
  get knobs() {
    const { model, max_tokens, seed, json_schema, tools, thinking, aloud } = this.values;
    const { temperature, top_p } = recall(this.key) ?? {};
    return {
      ...{ model, temperature, top_p, max_tokens, seed, json_schema, tools, ...(aloud && voice.values) },
      thinking: this.setup.panel === "audio" ? undefined : thinking,
    };
  }

  /** One for each answer that is wanted. @returns {{label?: string, knobs: object}[]} */
  get contenders() {
    const { compare, model, otherModel, temperature, otherTemperature, seed } = this.values;
    const knobs = { ...this.knobs, voice: undefined };
    const nextSeed = (/** @type {number} */ n) => (/^\s*\d+\s*$/.test(seed) ? String(BigInt(seed) + BigInt(n)) : seed);
    switch (compare) {
      case "samples":
        return [0, 1, 2].map((n) => ({ label: `Sample ${n + 1}`, knobs: { ...knobs, seed: nextSeed(n) } }));
      case "temperatures":
        return [temperature, otherTemperature].map((t) => ({
          label: `Temperature ${t}`,
          knobs: { ...knobs, temperature: t },
        }));
      case "models":
        return [model, otherModel || model].map((name) => ({
          label: shortName(name),
          knobs: { ...knobs, model: name },
        }));
      default:
        return [{ knobs: this.knobs }];
    }
  }
}

/** @param {string} model */
export function shortName(model) {
  const [, withRevision] = /^[\w.-]+\/([\w.-]+[@:].+)$/.exec(model) ?? []; // which may hold slashes too
  return withRevision ?? model.replace(/\/+$/, "").split("/").at(-1) ?? "";
}
