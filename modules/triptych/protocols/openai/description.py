"""Request bodies for /v1/openapi.json. They describe; the checks are those that every door shares."""

from typing import Any

Json = dict[str, Any]
TEXT: Json = {"type": "string"}
FLAG: Json = {"type": "boolean"}


def _number(low: float, high: float | None = None, kind: str = "number") -> Json:
    return {"type": kind, "minimum": low} | ({} if high is None else {"maximum": high})


def _whole(low: int, high: int | None = None) -> Json:
    return _number(low, high, "integer")


def _array(item: Json) -> Json:
    return {"type": "array", "items": item}


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


def _among(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def _object(required: str = "", /, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required.split()}


def _body(schema: Json, media_type: str = "application/json") -> Json:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


_TOKENS = _array(_whole(0))
_TEXTS_OR_TOKENS = _either(TEXT, _array(TEXT), _TOKENS, _array(_TOKENS))
_DETAIL = _among("auto", "low", "high")
_EFFORT = _among("none", "minimal", "low", "medium", "high", "xhigh")
_SOUNDS = ("mp3", "opus", "aac", "flac", "wav")
_GENERATION_CONFIG = _object(
    do_sample=FLAG, max_new_tokens=_whole(1), num_beams=_whole(1), num_return_sequences=_whole(1), early_stopping=FLAG
)
_SAMPLING = {
    "model": TEXT,
    "stream": FLAG,
    "temperature": _number(0, 2),
    "top_p": _number(0, 1),
    "top_k": _whole(-1),
    "min_p": _number(0, 1),
    "repetition_penalty": _number(0.01, 100),
    "presence_penalty": _number(-2, 2),
    "frequency_penalty": _number(-2, 2),
    "logit_bias": {"type": "object", "additionalProperties": _number(-100, 100)},
    "seed": {"type": "integer"},
    "stop": _either(TEXT, _array(TEXT)),
    "stop_token_ids": _TOKENS,
    "min_tokens": _whole(0),
    "generation_config": _either(TEXT, _GENERATION_CONFIG),
}
_SHAPE = _object("schema", name=TEXT, schema=_object(), strict=FLAG)
_SHAPE_TYPE = _among("text", "json_object", "json_schema")
_CHOICES = {
    "n": _whole(1),
    "early_stop_threshold": _number(0, 1),
    "max_tokens": _whole(0),
    "stream_options": _object(include_usage=FLAG),
    "response_format": _object("type", type=_SHAPE_TYPE, json_schema=_SHAPE),
}
_FUNCTION = {"name": TEXT, "description": TEXT, "parameters": _object(), "strict": FLAG}
_TOOL_USE = {"parallel_tool_calls": FLAG, "top_logprobs": _whole(0, 20), "chat_template_kwargs": _object()}
_TOOL_MODE = _among("auto", "none", "required")
_PART = _either(
    _object("type text", type=_among("text"), text=TEXT),
    _object("type image_url", type=_among("image_url"), image_url=_object("url", url=TEXT, detail=_DETAIL)),
    _object("type input_audio", type=_among("input_audio"), input_audio=_object("data", data=TEXT, format=TEXT)),
)
_MESSAGE = _object(
    "role",
    role=_among("system", "developer", "user", "assistant", "tool", "raw"),
    content=_either(TEXT, _array(_PART)),
    name=TEXT,
    reasoning_content=TEXT,
    tool_call_id=TEXT,
    tool_calls=_array(_object("function", id=TEXT, function=_object("name", name=TEXT, arguments=TEXT))),
)
_INPUT_PART = _object(
    "type", type=_among("input_text", "output_text", "input_image"), text=TEXT, image_url=TEXT, detail=_DETAIL
)
_ITEM = _either(
    _object(
        "role content",
        role=_among("system", "developer", "user", "assistant"),
        content=_either(TEXT, _array(_INPUT_PART)),
    ),
    _object("type call_id name", type=_among("function_call"), call_id=TEXT, name=TEXT, arguments=TEXT),
    _object("type call_id output", type=_among("function_call_output"), call_id=TEXT, output=TEXT),
    _object("type", type=_among("reasoning"), content=_array(_object("text", text=TEXT))),
)

CHAT = _body(
    _object(
        "messages",
        messages=_array(_MESSAGE) | {"minItems": 1},
        max_completion_tokens=_whole(1),
        logprobs=FLAG,
        tools=_array(_object("type function", type=_among("function"), function=_object("name", **_FUNCTION))),
        tool_choice=_either(
            _TOOL_MODE, _object("type function", type=_among("function"), function=_object("name", name=TEXT))
        ),
        reasoning_effort=_EFFORT,
        modalities=_array(_among("text", "audio")),
        audio=_object(voice=TEXT, format=_among(*_SOUNDS, "pcm16")),
        **_SAMPLING | _CHOICES | _TOOL_USE,
    )
)
COMPLETION = _body(
    _object("prompt", prompt=_TEXTS_OR_TOKENS, echo=FLAG, logprobs=_whole(0, 20), **_SAMPLING | _CHOICES)
)
RESPONSE = _body(
    _object(
        input=_either(TEXT, _array(_ITEM)),
        instructions=TEXT,
        previous_response_id=TEXT,
        store=FLAG,
        max_output_tokens=_whole(1),
        truncation=_among("auto", "disabled"),
        include=_array(_among("message.output_text.logprobs")),
        text=_object(format=_object("type", type=_SHAPE_TYPE, **_SHAPE["properties"])),
        reasoning=_object(effort=_EFFORT),
        tools=_array(_object("type name", type=_among("function"), **_FUNCTION)),
        tool_choice=_either(_TOOL_MODE, _object("type name", type=_among("function"), name=TEXT)),
        **_SAMPLING | _TOOL_USE,
    )
)
EMBEDDING = _body(
    _object(
        "input", input=_TEXTS_OR_TOKENS, model=TEXT, dimensions=_whole(1), encoding_format=_among("float", "base64")
    )
)
SPEECH = _body(
    _object(
        "input",
        input=TEXT,
        model=TEXT,
        voice=TEXT,
        speed=_number(0.25, 4),
        response_format=_among(*_SOUNDS, "pcm"),
        stream_format=_among("audio", "sse"),
    )
)
TRANSCRIPTION = _body(
    _object(
        "file",
        file={"type": "string", "format": "binary"},
        model=TEXT,
        language=TEXT,
        prompt=TEXT,
        temperature=_number(0, 1),
        stream=FLAG,
        response_format=_among("json", "text", "verbose_json", "srt", "vtt"),
        generation_config=TEXT,
        **{"timestamp_granularities[]": _array(_among("segment", "word"))},
    ),
    "multipart/form-data",
)
