"""/api/chat, /api/generate, /api/embed and /api/embeddings."""

import numpy as np
from fastapi import APIRouter, Response

from triptych.protocols.ollama import writing
from triptych.protocols.ollama.model_options import ForModel
from triptych.protocols.ollama.reading import OllamaChat, OllamaEmbed, OllamaEmbeddings, OllamaGenerate
from triptych.protocols.ollama.writing import ChatLines, GenerateLines
from triptych.streams.answer import Answer
from triptych.types import ChatRequest
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange
from triptych.web.openapi import Takes
from triptych.web.privilege import is_operator, require_operator

router = APIRouter()


@router.post("/api/chat", openapi_extra=Takes(OllamaChat))
async def ollama_chat(exchange: OpenExchange) -> Response:
    body = await exchange.read(OllamaChat)
    return await _answer(exchange, body, ChatLines(body.model, exchange.stream.heading))


@router.post("/api/generate", openapi_extra=Takes(OllamaGenerate))
async def ollama_generate(exchange: OpenExchange) -> Response:
    body = await exchange.read(OllamaGenerate)
    return await _answer(exchange, body, GenerateLines(body.model, exchange.stream.heading))


@router.post("/api/embed", openapi_extra=Takes(OllamaEmbed))
async def ollama_embed(exchange: OpenExchange) -> Response:
    body, heading = await exchange.read(OllamaEmbed), exchange.stream.heading
    answer = await _embedded(exchange, body)
    times = writing.durations(heading, answer.stats)
    return wire.json_response(
        {
            "model": writing.answering_model(body.model, heading),
            "embeddings": (answer.vectors / np.linalg.norm(answer.vectors, axis=1, keepdims=True).clip(1e-12)).tolist(),
            "total_duration": times["total_duration"],
            "load_duration": times["load_duration"],
            "prompt_eval_count": answer.usage.prompt_tokens,
        }
    )


@router.post("/api/embeddings", openapi_extra=Takes(OllamaEmbeddings))
async def ollama_embeddings(exchange: OpenExchange) -> Response:
    """The older route: one text, and its vector as the model gives it."""
    answer = await _embedded(exchange, await exchange.read(OllamaEmbeddings))
    return wire.json_response({"embedding": answer.vectors.ravel().tolist()})


async def _answer(exchange: Exchange, body: OllamaChat | OllamaGenerate, lines: ChatLines) -> Response:
    generation, stream = exchange.generation, exchange.stream
    _note_keep_alive(exchange, body)
    if body.is_empty:
        line = wire.encode(lines.without_text(await _load_or_unload(exchange, body)))
        return Response(line + b"\n", media_type="application/json")

    def submit() -> None:
        request = body.request(exchange.settings, stream)
        if isinstance(request, ChatRequest):
            lines.messages = request.messages
            generation.chat(request, stream)
        else:
            generation.complete(request, stream)

    await exchange.start(submit, body.stream)
    if body.stream:
        stream.footprint.relayed = True
        return writing.as_lines(exchange, lines.of)
    return wire.json_response(lines.whole(await exchange.whole()))


async def _embedded(exchange: Exchange, body: OllamaEmbed | OllamaEmbeddings) -> Answer:
    _note_keep_alive(exchange, body)
    if (request := body.request()).inputs:
        await exchange.run(lambda: exchange.generation.embed(request, exchange.stream))
        return await exchange.whole()
    await _load_or_unload(exchange, body, "embedding_model")
    answer = await exchange.whole()
    answer.vectors = np.empty((0, 0))
    return answer


def _note_keep_alive(exchange: Exchange, body: ForModel) -> None:
    """Many clients send one with every request, so a stranger's is not refused. The server's time-out overrules it."""
    if body.keep_alive is not None and is_operator(exchange.request, exchange.settings):
        exchange.stream.keep_alive = body.keep_alive


async def _load_or_unload(exchange: Exchange, body: ForModel, role: str | None = None) -> str:
    """What a request with no input asks for. Anyone may load what they could have loaded by using it."""
    if body.keep_alive == 0:
        require_operator(exchange.request, exchange.settings)
        await exchange.run(lambda: exchange.generation.unload(body.model, exchange.stream))
        return "unload"
    await exchange.run(lambda: exchange.generation.load(body.model, exchange.stream, role))
    return "load"
