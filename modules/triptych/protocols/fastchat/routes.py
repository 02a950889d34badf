"""FastChat's worker protocol, as a thin adapter over the generation module."""

import base64
import logging
import threading
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import httpx2
from fastapi import APIRouter, Response

from triptych.errors import ContextLengthError, TriptychError
from triptych.generation import Generation
from triptych.protocols.openai import shapes
from triptych.protocols.openai.completions import Choices
from triptych.requests.fields import Fields
from triptych.requests.reading import read_completion, read_embedding
from triptych.streams.answer import Answer
from triptych.types import ChatRequest, CompletionRequest, Message, PromptView, TextDelta
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange, Streamed

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS, RETRY_SECONDS = 45, 5
CONTEXT_OVERFLOW, BAD_REQUEST, OVERLOADED, INTERNAL, OUT_OF_MEMORY = 40303, 40001, 42903, 50001, 50002
PASSED_ON = ("temperature", "top_p", "top_k", "repetition_penalty", "presence_penalty", "frequency_penalty", "seed")
NO_COLON_SINGLE = 4  # FastChat's SeparatorStyle: the system text, then role + message + separator for each turn

router = APIRouter()


@router.post("/worker_generate_stream")
async def generate_stream(exchange: OpenExchange) -> Response:
    frames = _frames(exchange, await exchange.json())
    return Streamed((wire.encode(frame) + b"\0" async for frame in frames), "application/octet-stream")


@router.post("/worker_generate")
async def generate(exchange: OpenExchange) -> Response:
    last = {}
    async for last in _frames(exchange, await exchange.json()):  # noqa: B007
        pass
    return wire.json_response(last)


@router.post("/worker_get_status")
async def get_status(exchange: OpenExchange) -> Response:
    return wire.json_response(worker_status(exchange.generation))


@router.post("/count_token")
async def count_token(exchange: OpenExchange) -> Response:
    prompt = Message("raw", ((await exchange.json()).required_text("prompt"),))
    view = await exchange.run(lambda: _view(exchange, prompt))
    return wire.json_response({"count": view.tokens, "error_code": 0})


@router.post("/model_details")
async def model_details(exchange: OpenExchange) -> Response:
    view = await exchange.run(lambda: _view(exchange, Message("raw", (".",))))
    return wire.json_response({"context_length": view.context_length})


@router.post("/worker_get_conv_template")
async def get_conv_template(exchange: OpenExchange) -> Response:
    return wire.json_response({"conv": await exchange.run(lambda: _conversation_template(exchange))})


@router.post("/worker_get_embeddings")
async def get_embeddings(exchange: OpenExchange) -> Response:
    fields = await exchange.json()
    try:
        request = read_embedding(Fields({"input": fields.get("input")}), exchange.settings)
        await exchange.run(lambda: exchange.generation.embed(request, exchange.stream))
        answer = await exchange.whole()
    except TriptychError as error:
        return wire.json_response(_error_frame(error))
    packed = fields.get("encoding_format") == "base64"
    rows = [base64.b64encode(row.tobytes()).decode() if packed else row.tolist() for row in answer.vectors]
    return wire.json_response({"embedding": rows, "token_num": answer.usage.prompt_tokens})


def worker_status(generation: Generation) -> dict[str, Any]:
    """FastChat knows a model by the last part of its name."""
    name = generation.catalog.roles["chat_model"].name
    names = list(dict.fromkeys([name.rstrip("/").rpartition("/")[2], name]))
    return {"model_names": names, "speed": 1, "queue_length": len(generation.admission)}


def keep_registered(generation: Generation, address: str, stop: threading.Event) -> None:
    """Runs until `stop`. A controller that has restarted answers a heartbeat with "exist": false."""
    registered, complained = False, False
    with httpx2.Client(base_url=generation.settings.fastchat_controller or "", timeout=RETRY_SECONDS) as controller:
        while not stop.is_set():
            status = worker_status(generation)
            try:
                if registered:
                    beat = {"worker_name": address, "queue_length": status["queue_length"]}
                    registered = controller.post("/receive_heart_beat", json=beat).json()["exist"]
                if not registered:
                    worker = {
                        "worker_name": address,
                        "check_heart_beat": True,
                        "worker_status": status,
                        "multimodal": False,
                    }
                    controller.post("/register_worker", json=worker).raise_for_status()
                    registered, complained = True, False
                    logger.info("Registered with the FastChat controller as %s.", address)
            except (httpx2.HTTPError, ValueError, KeyError) as error:
                if not complained:
                    logger.warning("The FastChat controller does not answer (%s); trying again.", error)
                registered, complained = False, True
            stop.wait(HEARTBEAT_SECONDS if registered else RETRY_SECONDS)


def _read_request(fields: Fields, exchange: Exchange) -> CompletionRequest:
    fields.unsupported("images", unless=([],), hint="send pictures to /v1/chat/completions")
    fields.unsupported("use_beam_search", unless=(False,))
    known = {each.name for each in exchange.generation.catalog.configured}
    body = {name: fields.get(name) for name in (*PASSED_ON, "stop", "stop_token_ids", "logprobs")} | {
        "model": fields.text("model") if fields.text("model") in known else None,  # the controller has routed it
        "prompt": fields.required_text("prompt"),
        "max_tokens": 256 if fields.get("max_new_tokens") is None else fields.get("max_new_tokens"),
        "echo": fields.flag("echo") is not False,
    }
    request = read_completion(Fields(body), exchange.settings)
    return replace(request, finish_sentence=bool(fields.flag("judge_sent_end")))


async def _frames(exchange: Exchange, fields: Fields) -> AsyncIterator[dict[str, Any]]:
    """Each frame holds all the text so far. Errors are frames too."""
    answer, pieces = Answer(), 0

    def frame(reason: str | None) -> dict[str, Any]:
        choice, usage = answer.choices[0], shapes.usage_fields(answer.usage, answer.stats)["usage"]
        counts = {name: count for name, count in usage.items() if name.endswith("tokens")}
        counts |= {} if reason else {"completion_tokens": pieces, "total_tokens": pieces}
        logprobs = Choices(request).entry(0, "", choice.logprobs, None)["logprobs"]
        return {"text": choice.text, "error_code": 0, "usage": counts, "logprobs": logprobs, "finish_reason": reason}

    try:
        request = _read_request(fields, exchange)
        interval = fields.integer("stream_interval", 1) or exchange.settings.fastchat_stream_interval
        pieces -= request.echo
        await exchange.run(lambda: exchange.generation.complete(request, exchange.stream))
        async for event in exchange.stream:
            answer.add(event)
            if isinstance(event, TextDelta) and (pieces := pieces + 1) and (pieces - 1) % interval == 0:
                yield frame(None)
        yield frame(answer.choices[0].finish_reason)
    except TriptychError as error:
        yield _error_frame(error)


def _error_frame(error: TriptychError) -> dict[str, Any]:
    code = {400: BAD_REQUEST, 429: OVERLOADED}.get(error.status, INTERNAL)
    if isinstance(error, ContextLengthError) or error.code == "out_of_memory":
        code = CONTEXT_OVERFLOW if isinstance(error, ContextLengthError) else OUT_OF_MEMORY
    return {"text": str(error), "error_code": code}


def _view(exchange: Exchange, *messages: Message) -> PromptView:
    return exchange.generation.view_prompt(ChatRequest(messages), exchange.stream.child())


def _conversation_template(exchange: Exchange) -> dict[str, Any]:
    """FastChat's front end writes the prompt, so the model's own template is taken apart into its terms."""

    def render(*roles: Any) -> str:
        return _view(exchange, *(Message(role, (f"\u2063{role}\u2063",)) for role in roles)).text

    pieces = render("system", "user", "assistant", "user").split("\u2063")[::2]
    before_system, before_user, before_answer, after_answer = pieces[:4]
    # Each gap is the end of one turn and the start of the next; what the gaps have in common is the end.
    end = "".join(
        a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(before_answer, after_answer, strict=False))
    )
    end = end[: end.rfind("\n") + 1] if "\n" in end.rstrip("\n") else end
    user, assistant = after_answer[len(end) :], before_answer[len(end) :]
    bare = render("user").partition("\u2063")[0]
    default_system = bare.removeprefix(before_system).removesuffix(before_user) if bare.endswith(before_user) else ""
    return {
        "name": "triptych",
        "system_template": before_system + "{system_message}" + before_user.removesuffix(user),
        "system_message": default_system,
        "roles": [user, assistant],
        "messages": [],
        "offset": 0,
        "sep_style": NO_COLON_SINGLE,
        "sep": end,
        "sep2": None,
        "stop_str": None,
        "stop_token_ids": None,
    }
