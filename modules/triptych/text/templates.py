"""A model's chat template, and what it takes to get any OpenAI conversation through it whole."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from transformers.utils.chat_template_utils import mark_control_tokens

from triptych.errors import InvalidRequestError
from triptych.text.known_formats import format_of_call, format_of_source, shows_reasoning
from triptych.text.tool_prompt import arguments_of, tool_schema, with_tools_as_text
from triptych.text.vocabulary import Vocabulary
from triptych.types import Message, Picture, Tool, ToolCall

# These would reach `apply_chat_template` itself, not the template.
RESERVED_ARGUMENTS = {
    *("self", "conversation", "conversations", "messages", "tools", "chat_template", "tokenize", "tokenizer_kwargs"),
    *("add_generation_prompt", "continue_final_message", "sanitize_control_tokens", "padding", "truncation"),
    *("max_length", "return_tensors", "return_dict", "return_assistant_tokens_mask"),
}
SAMPLE_CALL_ID = "sample123"  # of the one shape that even templates which check ids accept


class ChatTemplate:
    """Finds out what the template keeps by rendering samples, since many drop things without a word."""

    def __init__(self, vocabulary: Vocabulary, source: str, takes_parts: bool = False) -> None:
        self._vocabulary = vocabulary
        self._source = source
        self._takes_parts = takes_parts
        written = [token for token in vocabulary.added if token in source and not token.isspace()]
        control = sorted({*vocabulary.special.values(), *written}, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, control)) or "(?!)")
        self.reply_format = format_of_source(source)  # until a sample call tells better

        self.reads_reasoning = "reasoning_content" in source
        question = Message("user", ("sample question",))
        self._keeps_system = "sample rule" in self._sample([Message("system", ("sample rule",)), question])
        call = Message("assistant", tool_calls=(ToolCall(SAMPLE_CALL_ID, "sample_tool", '{"key": "sample value"}'),))
        result = Message("tool", ("sample result",), tool_call_id=SAMPLE_CALL_ID)
        tool = Tool("sample_tool", "sample purpose", {"type": "object", "properties": {}})
        rendered = self._sample([question, call, result], (tool,))
        complete = all(f"sample {word}" in rendered for word in ("purpose", "value", "result"))
        native = format_of_call(rendered, tool.name) if complete else None
        self._keeps_tools = native is not None
        self.reply_format = native or self.reply_format
        reasoning = self.reply_format.reasoning
        self.shows_reasoning = shows_reasoning(source, [self.reply_format])
        self.may_reason = reasoning.start in source or reasoning.end in vocabulary.added

    def encode(self, messages: list[Message], tools: tuple[Tool, ...], arguments: Mapping[str, Any]) -> list[int]:
        """The prompt, with one placeholder for each picture. Control tokens typed in messages stay text."""
        if reserved := RESERVED_ARGUMENTS & arguments.keys():
            raise InvalidRequestError(
                f"'chat_template_kwargs' cannot set {min(reserved)}.", param="chat_template_kwargs"
            )
        last = messages[-1]
        raw = last.role == "raw"
        continued = continues(last)
        if raw or (last.role == "assistant" and not last.text and not last.tool_calls):
            messages = messages[:-1]
        if not self._keeps_tools:
            messages, tools = with_tools_as_text(messages, tools), ()
        if not self._keeps_system:
            messages = _joined([replace(each, role="user") if each.role == "system" else each for each in messages])
        if not messages:
            return self._vocabulary.encode(last.text, framed=True)

        options = {"add_generation_prompt": not raw and not continued, "continue_final_message": continued, **arguments}
        try:
            ids = self._apply(messages, tools, options)
        except Exception:
            try:  # many templates insist that roles alternate
                later_rules = [replace(each, role="user") if each.role == "system" else each for each in messages[1:]]
                ids = self._apply(_joined([messages[0], *later_rules]), tools, options)
            except Exception as error:
                cause = str(error).partition("\n")[0][:300]
                raise InvalidRequestError(f"The model's chat template refused: {cause}", param="messages") from None
        return ids + self._vocabulary.encode(last.text) if raw else ids

    def effort_arguments(self, effort: str | None) -> dict[str, Any]:
        if effort and "reasoning_effort" in self._source:
            return {"reasoning_effort": effort}
        if effort and "enable_thinking" in self._source:
            return {"enable_thinking": effort != "none"}
        if effort and (effort != "none" or self.may_reason):
            raise InvalidRequestError("'reasoning_effort' is not supported by this model.", param="reasoning_effort")
        return {}

    def _apply(self, messages: list[Message], tools: tuple[Tool, ...], options: dict[str, Any]) -> list[int]:
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        with self._vocabulary.lock:
            return self._vocabulary.tokenizer.apply_chat_template(
                self._with_safe_keys([self._as_dict(message, names) for message in messages]),
                tools=self._with_safe_keys([tool_schema(tool) for tool in tools]) or None,
                chat_template=self._source,
                sanitize_control_tokens=True,
                return_dict=False,
                **self._with_safe_keys(options),
            )

    def _with_safe_keys(self, value: Any) -> Any:
        """transformers keeps control tokens in values as text, but not those in keys, such as an argument's name."""
        if isinstance(value, dict):
            return {mark_control_tokens(key, self._control): self._with_safe_keys(each) for key, each in value.items()}
        return [self._with_safe_keys(each) for each in value] if isinstance(value, list | tuple) else value

    def _sample(self, messages: list[Message], tools: tuple[Tool, ...] = ()) -> str:
        try:
            return self._vocabulary.decode(self._apply(messages, tools, {"add_generation_prompt": True}))
        except Exception:
            return ""

    def _as_dict(self, message: Message, tool_names: dict[str, str]) -> dict[str, Any]:
        result: dict[str, Any] = {"role": message.role, "content": message.text}
        if self._takes_parts:
            result["content"] = _as_parts(message)
        if name := message.name or tool_names.get(message.tool_call_id or ""):
            result["name"] = name
        if message.reasoning and self.reads_reasoning:
            result["reasoning_content"] = message.reasoning
        if message.role == "tool":
            result["tool_call_id"] = self._call_id(message.tool_call_id or "")
        if message.tool_calls:
            result["tool_calls"] = [
                {
                    "id": self._call_id(c.id),
                    "type": "function",
                    "function": {"name": c.name, "arguments": arguments_of(c)},
                }
                for c in message.tool_calls
            ]
        return result

    def _call_id(self, call_id: str) -> str:
        length = self.reply_format.calls.id_length
        if length and not re.fullmatch(f"[A-Za-z0-9]{{{length}}}", call_id):
            return hashlib.sha256(call_id.encode()).hexdigest()[:length]
        return call_id


def continues(last: Message) -> bool:
    return last.role == "assistant" and bool(last.text) and not last.tool_calls


def _as_parts(message: Message) -> list[dict[str, str]]:
    parts: list[dict[str, str]] = []
    for are_pictures, run in groupby(message.parts or ("",), lambda part: isinstance(part, Picture)):
        texts = list(map(str, run))
        parts += [{"type": "image"}] * len(texts) if are_pictures else [{"type": "text", "text": "\n".join(texts)}]
    return parts


def _joined(messages: list[Message]) -> list[Message]:
    """Neighbours of one role as one message."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role != "tool" and not joined[-1].tool_calls:
            message = replace(message, parts=(*joined.pop().parts, "", *message.parts))
        joined.append(message)
    return joined
