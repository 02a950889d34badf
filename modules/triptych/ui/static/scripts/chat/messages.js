// Reading OpenAI's messages.

/** @param {Message} message @returns {Part[]} */
export function partsOf({ content }) {
  return typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
}

/** @param {Message} message */
export function textOf(message) {
  return partsOf(message)
    .filter((part) => part.type === "text")
    .map((part) => part.text ?? "")
    .join("\n");
}

/** @param {Message} message */
export function attachmentsOf(message) {
  return partsOf(message).filter((part) => part.type !== "text");
}

/** @param {string} text @param {Part[]} attachments */
export function contentOf(text, attachments) {
  return attachments.length ? [...attachments, ...(text ? [{ type: "text", text }] : [])] : text;
}

/** @param {Message} message */
export function isEmpty(message) {
  return message.role === "assistant" && !textOf(message) && !message.reasoning_content && !message.tool_calls?.length;
}

/** @param {ToolCall} call */
export function argumentsOf(call) {
  const given = call.function.arguments || "{}";
  return typeof given === "string" ? given : JSON.stringify(given);
}

/** The calls of the last answer that have no result yet. @param {Turn[]} line */
export function openCalls(line) {
  const at = line.findLastIndex((turn) => turn.message.role !== "tool");
  const answered = line.slice(at + 1).map((turn) => turn.message.tool_call_id);
  return (line[at]?.message.tool_calls ?? []).filter((call) => !answered.includes(call.id));
}

/** The next of them, if the server can run it. @param {Turn[]} line */
export function awaitedCall(line) {
  const asking = line.findLast((turn) => turn.message.role !== "tool");
  const [call] = openCalls(line);
  if (!call || asking?.comparison || !asking?.details.runnable?.includes(call.function.name)) return undefined;
  return { call, needsApproval: !asking.unasked?.includes(call.function.name) };
}

/** What a model is sent. @param {string} system @param {Turn[]} line @returns {Message[]} */
export function messagesOf(system, line) {
  const said = line.map((turn) => turn.message).filter((message) => !isEmpty(message));
  return system ? [{ role: "system", content: system }, ...said] : said;
}
