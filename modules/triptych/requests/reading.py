"""Whole requests. Each reader leaves unknown fields to its door, which may pass or refuse them."""

from collections.abc import Mapping
from typing import Any

from triptych.requests.fields import Fields, check_integer, refuse
from triptych.requests.messages import MessageReader
from triptych.requests.options import MAX_BIASED_TOKENS, MAX_TOKEN_ID, read_generation_config, read_options
from triptych.requests.tools import read_schema, read_tool_use
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import (
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    Recording,
    SpeechRequest,
    TranscriptionRequest,
)

MAX_TOP_LOGPROBS = 20
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh")
TRANSCRIPTION_OPTIONS = {
    *("temperature", "do_sample", "top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size"),
    *("max_tokens", "max_length", "num_beams", "length_penalty", "early_stopping", "suppress_tokens"),
}


def model_name(fields: Fields) -> str:
    return fields.text("model") or "default"


def read_chat(fields: Fields, limits: Limits, stream: Stream) -> ChatRequest:
    fields.unsupported("functions", "function_call", unless=([],), hint="use tools and tool_choice")
    fields.unsupported("prediction", "web_search_options", "moderation")
    fields.unsupported("verbosity", unless=("medium",))
    options = read_options(fields, limits)
    if options.get("max_tokens") == 0:
        refuse("max_tokens", "must be at least 1")
    top_logprobs = fields.integer("top_logprobs", 0, MAX_TOP_LOGPROBS)
    if fields.flag("logprobs"):
        options["top_logprobs"] = top_logprobs or 0
    elif top_logprobs:
        refuse("top_logprobs", "needs logprobs to be true")
    voice = _answering_voice(fields)
    if voice and options.get("n", 1) > 1:
        refuse("n", "must be 1 for a spoken answer")
    return ChatRequest(
        model=model_name(fields),
        options=options,
        tool_use=read_tool_use(fields),
        schema=read_schema(fields.child("response_format")),
        template_arguments=fields.child("chat_template_kwargs").values,
        reasoning_effort=fields.choice("reasoning_effort", EFFORTS),
        voice=voice,
        messages=MessageReader(limits, stream).read_all(fields),  # last, since it may fetch images
    )


def read_completion(fields: Fields, limits: Limits) -> CompletionRequest:
    options = read_options(fields, limits)
    fields.unsupported("suffix", unless=("",))
    fields.unsupported("best_of", unless=(options.get("n", 1),), hint="use n, or beams in generation_config")
    fields.unsupported("chat_template_kwargs", unless=({},), hint="a completion uses no chat template")
    if (top_logprobs := fields.integer("logprobs", 0, MAX_TOP_LOGPROBS)) is not None:
        options["top_logprobs"] = top_logprobs
    prompts = _texts_or_ids(fields, "prompt", limits)
    if (
        len(prompts) * (len(options.get("logit_bias", ())) + len(options.get("suppress_tokens", ())))
        > 4 * MAX_BIASED_TOKENS
    ):
        refuse("logit_bias", "has too many entries for so many prompts")
    if len(prompts) * options.get("n", 1) > limits.max_messages:
        refuse("n", f"times the number of prompts is over the limit of {limits.max_messages}")
    return CompletionRequest(
        prompts=prompts,
        model=model_name(fields),
        options=options,
        schema=read_schema(fields.child("response_format")),
        echo=bool(fields.flag("echo")),
    )


def read_embedding(fields: Fields, limits: Limits) -> EmbeddingRequest:
    inputs = _texts_or_ids(fields, "input", limits)
    if not all(inputs):
        refuse("input", "cannot be, or hold, an empty text")
    return EmbeddingRequest(inputs, model_name(fields), fields.integer("dimensions", 1))


def read_transcription(fields: Fields, recording: Recording, limits: Limits, **flags: bool) -> TranscriptionRequest:
    options = read_generation_config(fields, limits)
    if options.get("n") == 1:
        del options["n"]
    if unusable := sorted(options.keys() - TRANSCRIPTION_OPTIONS):
        refuse("generation_config", f"sets {', '.join(unusable)}, which a transcription cannot honour")
    if (temperature := fields.number("temperature", 0, 1)) is not None:
        options["temperature"] = temperature
    language, prompt = fields.text("language") or None, fields.text("prompt") or None
    return TranscriptionRequest(recording, model_name(fields), language, prompt, options, **flags)


def read_speech(fields: Fields, limits: Limits) -> SpeechRequest:
    fields.unsupported("instructions", unless=("",), hint="a Piper voice has one manner")
    text = fields.required_text("input")
    if not text.strip():
        refuse("input", "is empty")
    if len(text) > limits.max_speech_characters:
        refuse("input", f"has {len(text)} characters; the limit is {limits.max_speech_characters}")
    return SpeechRequest(text, _voice(fields), fields.number("speed", 0.25, 4) or 1.0, model_name(fields))


def _voice(fields: Fields) -> str:
    if isinstance(fields.get("voice"), Mapping):
        return fields.child("voice").required_text("id")
    return fields.text("voice") or "default"


def _answering_voice(fields: Fields) -> str | None:
    modalities, audio = fields.array("modalities"), fields.child("audio")
    if any(each not in ("text", "audio") for each in modalities):
        refuse("modalities", "may hold only text and audio")
    if audio.values and "audio" not in modalities:
        refuse("audio", 'needs modalities to be ["text", "audio"]')
    return _voice(audio) if "audio" in modalities else None


def _texts_or_ids(fields: Fields, name: str, limits: Limits) -> tuple[str | tuple[int, ...], ...]:
    """A text, a list of token ids, or a list of either."""
    value: Any = fields.require(name)
    if not isinstance(value, str) and not fields.array(name):
        refuse(name, "is empty")
    items = [value] if isinstance(value, str) or isinstance(value[0], int) else fields.array(name, limits.max_messages)
    if not all(isinstance(item, str | list | tuple) for item in items):
        refuse(name, "must be a text, an array of token ids, or an array of either")
    return tuple(
        item if isinstance(item, str) else tuple(check_integer(token, name, 0, MAX_TOKEN_ID) for token in item)
        for item in items
    )
