"""The routes under /v1/responses."""

import json
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Response

from triptych.errors import InvalidRequestError, NotFoundError
from triptych.protocols.openai import description
from triptych.protocols.openai.responses.reading import input_items, read_response_request
from triptych.protocols.openai.responses.writing import ResponseWriter
from triptych.requests.fields import Fields, refuse
from triptych.serving.admission import JSON_COPIES
from triptych.serving.stored_responses import MAX_AGE_SECONDS, Store
from triptych.types import ChatRequest
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange, Streamed

GONE = (
    f"was not found. It may have expired: responses are kept for at most {MAX_AGE_SECONDS // 60} minutes, "
    "in memory, and only for the address that made them"
)

router = APIRouter()


@router.post("/v1/responses", openapi_extra=description.RESPONSE)
async def create_response(exchange: OpenExchange) -> Response:
    fields = await exchange.json()
    streamed, stored = bool(fields.flag("stream")), fields.flag("store") is not False

    def start() -> list[Any]:
        request, items = _read(exchange, fields)
        exchange.generation.chat(request, exchange.stream)
        return items

    items = await exchange.run(start)
    writer = ResponseWriter(fields, exchange.stream, streamed)

    def keep() -> None:
        record = wire.encode({"response": writer.response, "items": items})
        _store(exchange).put(exchange.stream.caller.client, writer.response["id"], record)

    async def events() -> AsyncIterator[bytes]:
        yield writer.begin()
        async for data in exchange.events(writer.add, writer.fail):
            if stored and writer.response["status"] != "in_progress":
                await exchange.run(keep)  # before the client hears that it is complete, and asks for it
            yield data

    if streamed:
        return Streamed(events())
    async for event in exchange.stream:
        writer.add(event)
    if stored and exchange.stream.summary:
        await exchange.run(keep)
    return wire.json_response(writer.response)


@router.post("/v1/responses/input_tokens", openapi_extra=description.RESPONSE)
async def count_input_tokens(exchange: OpenExchange) -> Response:
    fields = await exchange.json()
    view = await exchange.run(lambda: exchange.generation.view_prompt(_read(exchange, fields)[0], exchange.stream))
    counts = {"input_tokens": view.tokens, "context_length": view.context_length}
    return wire.json_response({"object": "response.input_tokens", **counts})


@router.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, exchange: OpenExchange) -> Response:
    if exchange.request.query_params.get("stream", "false").lower() != "false":
        refuse("stream", "is not supported for a stored response", "unsupported_parameter")
    if not (record := await exchange.run(lambda: _load(exchange, response_id))):
        raise NotFoundError(f"The response {response_id[:80]!r} {GONE}.", code="response_not_found")
    return wire.json_response(record["response"])


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, exchange: OpenExchange) -> Response:
    if not await exchange.run(lambda: _store(exchange).delete(exchange.stream.caller.client, response_id)):
        raise NotFoundError(f"The response {response_id[:80]!r} {GONE}.", code="response_not_found")
    return wire.json_response({"id": response_id, "object": "response.deleted", "deleted": True})


def _read(exchange: Exchange, fields: Fields) -> tuple[ChatRequest, list[Any]]:
    """The request, and all its input items, the earlier ones included."""
    earlier: list[Any] = []
    if previous := fields.text("previous_response_id"):
        if not (record := _load(exchange, previous)):
            message = f"The previous response {previous[:80]!r} {GONE}."
            raise InvalidRequestError(message, param="previous_response_id", code="previous_response_not_found")
        earlier = record["items"] + record["response"]["output"]
    request = read_response_request(fields, earlier, exchange.settings, exchange.stream)
    exchange.done_reading(fields)
    return request, earlier + input_items(fields, exchange.settings)


def _load(exchange: Exchange, response_id: str) -> dict[str, Any] | None:
    record = _store(exchange).get(exchange.stream.caller.client, response_id)
    exchange.stream.footprint.hold(JSON_COPIES * len(record or b""))
    return json.loads(record) if record else None


def _store(exchange: Exchange) -> Store:
    return exchange.request.app.state.store
