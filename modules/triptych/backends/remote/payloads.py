"""Requests in OpenAI's wire format, for sending on."""

from typing import Any

from triptych.errors import InvalidRequestError
from triptych.media import images
from triptych.text.tool_prompt import tool_schema
from triptych.types import ChatRequest, CompletionRequest, Message, Options, Picture

OPENAI_OPTIONS = (
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "seed",
    "n",
    "max_tokens",
)
# vLLM, SGLang and llama.cpp all take these.
COMMON_EXTRAS = ("top_k", "min_p", "repetition_penalty")
TRIPTYCH_EXTRAS = ("min_tokens", "stop_token_ids", "early_stop_threshold")
MOST_STOPS_UPSTREAM = 4  # OpenAI's limit; the others are only applied here


def chat_body(request: ChatRequest, peer: str) -> dict[str, Any]:
    """`peer` is the upstream's `owned_by`, which tells what it would silently ignore."""
    body = _common_body(request, peer) | {"messages": [_message(each) for each in request.messages]}
    last, use = request.messages[-1], request.tool_use
    if last.role == "raw" and peer != "triptych":
        raise unsupported("a 'raw' message")
    if last.role == "assistant" and last.text and peer not in ("triptych", "llamacpp"):
        if peer not in ("vllm", "sglang", "tgi"):
            raise unsupported("continuing an assistant message")
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if (top := request.options.get("top_logprobs")) is not None:
        body |= {"logprobs": True, "top_logprobs": top}
    if use.tools:
        body["tools"] = [tool_schema(tool) for tool in use.tools if use.only in (None, tool.name)]
        for tool in body["tools"]:
            if any(each.strict and each.name == tool["function"]["name"] for each in use.tools):
                tool["function"]["strict"] = True
        body["tool_choice"] = "required" if use.required else "auto"  # which every server reads, unlike a name
        body |= {} if use.parallel else {"parallel_tool_calls": False}
    optional = {"chat_template_kwargs": dict(request.template_arguments), "reasoning_effort": request.reasoning_effort}
    return body | {name: value for name, value in optional.items() if value}


def completion_body(request: CompletionRequest, peer: str) -> dict[str, Any]:
    if request.finish_sentence:
        raise unsupported("judge_sent_end")
    body = _common_body(request, peer) | {
        "prompt": request.prompts[0] if len(request.prompts) == 1 else request.prompts
    }
    if request.echo:
        body["echo"] = True
        body.pop("stop", None)  # the echo is not filtered here, so the upstream must apply them all
        body |= {"stop": request.options["stop"]} if request.options.get("stop") else {}
    if (top := request.options.get("top_logprobs")) is not None:
        body["logprobs"] = top
    return body


def generation_config(options: Options) -> dict[str, Any]:
    return {"max_new_tokens" if name == "max_tokens" else name: value for name, value in options.items()}


def unsupported(what: str) -> InvalidRequestError:
    return InvalidRequestError(f"The remote server cannot honour {what}.", code="unsupported_parameter")


def _common_body(request: ChatRequest | CompletionRequest, peer: str) -> dict[str, Any]:
    options = dict(request.options)
    body: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
    direct = (*OPENAI_OPTIONS, *(COMMON_EXTRAS if peer != "tgi" else ()))
    direct += {"triptych": TRIPTYCH_EXTRAS, "vllm": TRIPTYCH_EXTRAS[:2], "sglang": TRIPTYCH_EXTRAS[:2]}.get(peer, ())
    body |= {name: options.pop(name) for name in direct if name in options}
    if peer == "llamacpp" and "repetition_penalty" in body:
        body["repeat_penalty"] = body["repetition_penalty"]
    if stops := options.pop("stop", ()):
        body["stop"] = stops if peer == "triptych" else stops[:MOST_STOPS_UPSTREAM]
    options.pop("top_logprobs", None)
    if peer == "triptych":
        body |= {"generation_config": generation_config(options)} if options else {}
    elif rest := options.keys() - {"do_sample"}:
        raise unsupported(", ".join(sorted(rest)))
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.schema}}
    return body


def _message(message: Message) -> dict[str, Any]:
    result: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.pictures:
        result["content"] = [
            _picture(p) if isinstance(p, Picture) else {"type": "text", "text": p} for p in message.parts
        ]
    calls = [call.as_openai() for call in message.tool_calls]
    optional = {"name": message.name, "tool_calls": calls, "tool_call_id": message.tool_call_id}
    return result | {name: value for name, value in optional.items() if value}


def _picture(picture: Picture) -> dict[str, Any]:
    """Upright and on white already, since other servers differ on both."""
    return {"type": "image_url", "image_url": {"url": images.portable_url(picture), "detail": picture.detail}}
