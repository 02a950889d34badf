// Answers, and runs the tools that may be run, until it is the person's turn. Whatever is on screen meanwhile.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import * as store from "../saving/store.js";
import { follow } from "../server.js";
import { argumentsOf, awaitedCall, openCalls } from "./messages.js";
import { write } from "./writing.js";

const MOST_ROUNDS = 8; // of tools that run unasked, as in flows/tools/tool_loop.py

export class Answering {
  /**
   * @param {import("./conversation.js").Conversation} conversation
   * @param {{label?: string, knobs: object}[]} contenders
   * @param {{knobs: object, withTools: boolean, closer: boolean}} manner for an answer that stands alone
   */
  constructor(conversation, contenders, manner) {
    this.conversation = conversation;
    this.contenders = contenders;
    this.manner = manner;
    this.work = new AbortController();
  }

  /** @param {string} parent */
  after(parent) {
    return this.#goOn(() => this.#answer(parent));
  }

  /** @param {Turn} turn @param {Token[]} [tokens] */
  from(turn, tokens) {
    return this.#goOn(() => write(this.conversation, turn, this.manner, this.work.signal, tokens));
  }

  /** @param {string} parent @param {ToolCall} call @param {boolean} isApproved */
  decide(parent, call, isApproved) {
    return this.#goOn(async () => (isApproved ? this.#run(parent, call) : decline(this.conversation, parent, call)));
  }

  /** @param {() => Promise<Turn>} first */
  async #goOn(first) {
    const { conversation, work } = this;
    conversation.work = work;
    try {
      for (let last = await first(); !work.signal.aborted; ) {
        const line = conversation.lineTo(last.id);
        const since = line.slice(line.findLastIndex((turn) => turn.message.role === "user") + 1);
        const rounds = since.filter((turn) => turn.message.role === "assistant").length;
        const awaited = awaitedCall(line);
        if (awaited && !awaited.needsApproval && rounds <= MOST_ROUNDS) last = await this.#run(last.id, awaited.call);
        else if (last.message.role === "tool" && !openCalls(line).length) last = await this.#answer(last.id);
        else break;
      }
    } finally {
      conversation.work = undefined;
      changed();
    }
  }

  /** @param {string} parent */
  async #answer(parent) {
    const { conversation, contenders, manner, work } = this;
    const comparison = contenders.length > 1 ? store.newId() : undefined;
    const turns = contenders.map(({ label, knobs }) => {
      const details = label ? { label } : {};
      const turn = conversation.add(parent, { role: "assistant", content: "" }, { comparison, details });
      return { turn, knobs };
    });
    if (comparison) conversation.choose(parent, turns[0].turn.id); // going on without choosing keeps the first
    const written = turns.map(({ turn, knobs }) => write(conversation, turn, { ...manner, knobs }, work.signal));
    return (await Promise.all(written))[0];
  }

  /** @param {string} parent @param {ToolCall} call */
  async #run(parent, call) {
    const { name } = call.function;
    let step = { result: "The user stopped this call before it answered.", failed: true };
    this.conversation.runningTool = name;
    changed();
    try {
      for await (const news of follow("tool", { name, arguments: argumentsOf(call) }, this.work.signal)) {
        step = news.steps[0] ?? step;
      }
    } catch (error) {
      step = { result: `Error: ${wordsOf(error)}`, failed: true };
    }
    this.conversation.runningTool = "";
    return addResult(
      this.conversation,
      parent,
      call,
      step.result,
      step.failed ? `${name} failed` : `Result of ${name}`,
    );
  }
}

/** @param {Answering["conversation"]} conversation @param {string} parent @param {ToolCall} call */
export function decline(conversation, parent, call) {
  return addResult(conversation, parent, call, "The user declined this call.", `${call.function.name} was declined`);
}

/** @param {Answering["conversation"]} conversation @param {string} parent @param {ToolCall} call @param {string} content @param {string} label */
function addResult(conversation, parent, call, content, label) {
  return conversation.add(parent, { role: "tool", tool_call_id: call.id, content }, { details: { label } });
}
