// Reading OpenAI's messages.

const LONGEST_TITLE = 80;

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

/** What stands for a title, until there is one. @param {Message} message */
export function openingOf(message) {
  const text = textOf(message).trim() || String(attachmentsOf(message)[0]?.file?.filename ?? "");
  return [...text.slice(0, 4 * LONGEST_TITLE).replace(/\s+/g, " ")].slice(0, LONGEST_TITLE).join("");
}

/** Whether one state of an answer grew out of the other. @param {Turn | undefined} later @param {Turn} earlier */
export function isAhead(later, earlier) {
  if (!later) return false;
  const [more, less] = [later, earlier].map(({ message }) => (message.reasoning_content ?? "") + textOf(message));
  return more.startsWith(less) && (more !== less || (Boolean(earlier.isUnfinished) && !later.isUnfinished));
}

/** @param {ToolCall} call */
export function argumentsOf(call) {
  const given = call.function.arguments || "{}";
  return typeof given === "string" ? given : JSON.stringify(given);
}

/** The calls of the last answer that have no result yet. @param {Turn[]} line */
export function openCalls(line) {
  const at = line.findLastIndex((turn) => turn.message.role !== "tool");
  const open = [...(line[at]?.message.tool_calls ?? [])];
  for (const { message } of line.slice(at + 1)) {
    const answered = open.findIndex((call) => call.id === message.tool_call_id); // a remote model's ids may repeat
    if (answered >= 0) open.splice(answered, 1);
  }
  return open;
}

/** What a model is sent. @param {string} system @param {Turn[]} line @returns {Message[]} */
export function messagesOf(system, line) {
  const said = line.map((turn) => turn.message).filter((message) => !isEmpty(message));
  return system ? [{ role: "system", content: system }, ...said] : said;
}
