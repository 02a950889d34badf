"""The routes of a FastChat worker."""

import base64
from collections.abc import AsyncIterator, Mapping
from typing import Any

from fastapi import APIRouter, Response

from triptych.errors import ContextLengthError, TriptychError
from triptych.protocols.fastchat.conversation_template import conversation_template
from triptych.protocols.fastchat.heartbeat import worker_status
from triptych.protocols.fastchat.reading import WorkerEmbedding, WorkerGeneration, WorkerPrompt
from triptych.protocols.openai import shapes
from triptych.protocols.openai.completions import Choices
from triptych.streams.answer import Answer
from triptych.types import ChatRequest, EmbeddingRequest, Message, PromptView, TextDelta
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange
from triptych.web.openapi import Takes
from triptych.web.streaming import Streamed

CONTEXT_OVERFLOW, BAD_REQUEST, OVERLOADED, INTERNAL, OUT_OF_MEMORY = 40303, 40001, 42903, 50001, 50002
FRAME_END = b"\0"  # FastChat's readers skip an empty frame

router = APIRouter()


@router.post("/worker_generate_stream", openapi_extra=Takes(WorkerGeneration))
async def generate_stream(exchange: OpenExchange) -> Response:
    frames = (wire.encode(frame) + FRAME_END async for frame in _frames(exchange, await exchange.json()))
    return Streamed(frames, "application/octet-stream", keep_alive=FRAME_END)


@router.post("/worker_generate", openapi_extra=Takes(WorkerGeneration))
async def generate(exchange: OpenExchange) -> Response:
    last = {}
    async for last in _frames(exchange, await exchange.json()):  # noqa: B007
        pass
    return wire.json_response(last)


@router.post("/worker_get_status")
async def get_status(exchange: OpenExchange) -> Response:
    return wire.json_response(worker_status(exchange.generation))


@router.post("/count_token", openapi_extra=Takes(WorkerPrompt))
async def count_token(exchange: OpenExchange) -> Response:
    body = await exchange.check(WorkerPrompt, await exchange.json(), any_fields=True)
    view = await exchange.run(lambda: _view(exchange, Message("raw", (body.prompt,))))
    return wire.json_response({"count": view.tokens, "error_code": 0})


@router.post("/model_details")
async def model_details(exchange: OpenExchange) -> Response:
    view = await exchange.run(lambda: _view(exchange, Message("raw", (".",))))
    return wire.json_response({"context_length": view.context_length})


@router.post("/worker_get_conv_template")
async def get_conv_template(exchange: OpenExchange) -> Response:
    template = await exchange.run(lambda: conversation_template(lambda *messages: _view(exchange, *messages).text))
    return wire.json_response({"conv": template})


@router.post("/worker_get_embeddings", openapi_extra=Takes(WorkerEmbedding))
async def get_embeddings(exchange: OpenExchange) -> Response:
    values = await exchange.json()
    try:
        body = await exchange.check(WorkerEmbedding, values, any_fields=True)
        await exchange.run(lambda: exchange.generation.embed(EmbeddingRequest(body.input), exchange.stream))
        answer = await exchange.whole()
    except TriptychError as error:
        return wire.json_response(_error_frame(error))
    packed = body.encoding_format == "base64"
    rows = [base64.b64encode(row.tobytes()).decode() if packed else row.tolist() for row in answer.vectors]
    return wire.json_response({"embedding": rows, "token_num": answer.usage.prompt_tokens})


async def _frames(exchange: Exchange, values: Mapping[str, Any]) -> AsyncIterator[dict[str, Any]]:
    """Each frame holds all the text so far. Errors are frames too."""
    answer, pieces = Answer(), 0

    def frame(reason: str | None) -> dict[str, Any]:
        choice, usage = answer.choices[0], shapes.usage_fields(answer.usage, answer.stats)["usage"]
        counts = {name: count for name, count in usage.items() if name.endswith("tokens")}
        counts |= {} if reason else {"completion_tokens": pieces, "total_tokens": pieces}
        logprobs = Choices(request).entry(0, "", choice.logprobs, None)["logprobs"]
        return {"text": choice.text, "error_code": 0, "usage": counts, "logprobs": logprobs, "finish_reason": reason}

    try:
        body = await exchange.check(WorkerGeneration, values, any_fields=True)
        request = body.request({each.name for each in exchange.generation.catalog.configured}, exchange.settings)
        interval = body.stream_interval or exchange.settings.fastchat_stream_interval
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
