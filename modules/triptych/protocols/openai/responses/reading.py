"""A Responses request as a chat request."""

from dataclasses import replace
from typing import Any

from triptych.requests.fields import Fields, refuse
from triptych.requests.messages import DETAILS, MAX_PARTS, MessageReader
from triptych.requests.options import read_options
from triptych.requests.reading import EFFORTS, MAX_TOP_LOGPROBS, model_name
from triptych.requests.tools import read_schema, read_tool_use
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Message, Picture, ToolCall

ITEM_TYPES = ("message", "function_call", "function_call_output", "reasoning")
PART_TYPES = ("input_text", "output_text", "text", "refusal", "input_image")
LOGPROBS = "message.output_text.logprobs"
# Reasoning is returned in the clear, so there is nothing to encrypt, and images are never dropped.
INCLUDES = (LOGPROBS, "reasoning.encrypted_content", "message.input_image.image_url")
UNSUPPORTED = (
    "conversation",
    "prompt",
    "moderation",
    "context_management",
    "background_options",
    "personality",
    "image",
)


def input_items(fields: Fields, limits: Limits) -> list[Any]:
    given = fields.get("input")
    return (
        [{"role": "user", "content": given}] if isinstance(given, str) else fields.array("input", limits.max_messages)
    )


def read_response_request(fields: Fields, earlier: list[Any], limits: Limits, stream: Stream) -> ChatRequest:
    """`earlier` holds the items of the previous response and of everything before it."""
    fields.unsupported(*UNSUPPORTED, unless=([],))
    fields.unsupported("background", unless=(False,))
    fields.child("stream_options").unsupported("include_obfuscation", unless=(False,))
    fields.integer("max_tool_calls", 0)  # it limits built-in tools, of which there are none
    text, reasoning = fields.child("text"), fields.child("reasoning")
    text.unsupported("verbosity", unless=("medium",))
    reasoning.unsupported("summary", "generate_summary", unless=("auto",), hint="the whole reasoning is returned")

    options = read_options(fields, limits)
    if (length := fields.integer("max_output_tokens", 1)) is not None:
        options["max_tokens"] = length
    if options.get("n", 1) > 1:
        refuse("n", "must be 1: a response has one answer")
    included, top_logprobs = fields.array("include"), fields.integer("top_logprobs", 0, MAX_TOP_LOGPROBS)
    if any(each not in INCLUDES for each in included):
        refuse("include", f"may hold only {', '.join(INCLUDES)}")
    if LOGPROBS in included or top_logprobs:
        options["top_logprobs"] = top_logprobs or 0

    items = [Fields(item, "previous_response_id") for item in earlier]
    items += [Fields(item, f"input[{at}]") for at, item in enumerate(input_items(fields, limits))]
    if not items:
        refuse("input", "is required", "missing_required_parameter")
    if len(items) > limits.max_messages:
        refuse("input", f"makes {len(items)} items with the earlier ones; the limit is {limits.max_messages}")
    instructions = fields.text("instructions")
    return ChatRequest(
        model=model_name(fields),
        options=options,
        tool_use=read_tool_use(fields),
        schema=read_schema(text.child("format")),
        template_arguments=fields.child("chat_template_kwargs").values,
        reasoning_effort=reasoning.choice("effort", EFFORTS),
        drop_old_turns=fields.choice("truncation", ["auto", "disabled"]) == "auto",
        messages=(
            *([Message("system", (instructions,))] if instructions else []),
            *_messages(items, MessageReader(limits, stream)),
        ),
    )


def _messages(items: list[Fields], reader: MessageReader) -> list[Message]:
    """An assistant's turn is several items here, and one message to a chat template."""
    messages: list[Message] = []
    for item in items:
        message, last = _message(item, reader), messages[-1] if messages else None
        if (
            last
            and last.role == message.role == "assistant"
            and not message.reasoning
            and not (last.text and message.text)
        ):
            message = replace(
                messages.pop(), parts=last.parts + message.parts, tool_calls=last.tool_calls + message.tool_calls
            )
        messages.append(message)
    return messages


def _message(item: Fields, reader: MessageReader) -> Message:
    match item.choice("type", ITEM_TYPES):
        case "function_call":
            call = ToolCall(item.required_text("call_id"), item.required_text("name"), item.text("arguments") or "{}")
            return Message("assistant", tool_calls=(call,))
        case "function_call_output":
            return Message("tool", _parts(item, "output", reader), tool_call_id=item.required_text("call_id"))
        case "reasoning":
            parts = item.children("content") or item.children("summary")
            return Message("assistant", reasoning="\n".join(part.required_text("text") for part in parts))
    item.require("role")
    role = item.choice("role", ("user", "assistant", "system", "developer"))
    return Message("system" if role == "developer" else role, _parts(item, "content", reader))


def _parts(item: Fields, name: str, reader: MessageReader) -> tuple[str | Picture, ...]:
    if isinstance(content := item.require(name), str):
        return (content,)
    parts: list[str | Picture] = []
    for part in item.children(name, MAX_PARTS):
        part.require("type")
        if (kind := part.choice("type", PART_TYPES)) == "input_image":
            part.unsupported("file_id", hint="there is no file store; send a data URL")
            parts.append(
                reader.picture(part.required_text("image_url"), part.choice("detail", DETAILS), part.param("image_url"))
            )
        else:
            parts.append(part.required_text("refusal" if kind == "refusal" else "text"))
    return tuple(parts)
