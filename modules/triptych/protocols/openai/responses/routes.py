"""The routes under /v1/responses."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from fastapi import APIRouter, Response

from triptych.errors import InvalidRequestError, NotFoundError
from triptych.protocols.openai.responses.items import ItemReference, listed
from triptych.protocols.openai.responses.reading import CreateResponse, ResponseInput
from triptych.protocols.openai.responses.writing import ResponseWriter, response_of
from triptych.requests.refusals import UNSUPPORTED, refuse
from triptych.serving.stored_responses import MAX_AGE_SECONDS, Store
from triptych.web import wire
from triptych.web.exchange import Exchange, OpenExchange
from triptych.web.openapi import Takes
from triptych.web.streaming import Streamed

GONE = (
    f"was not found. It may have expired: responses are kept for at most {MAX_AGE_SECONDS // 60} minutes, "
    "in memory, and only for the address that made them"
)

Input = TypeVar("Input", bound=ResponseInput)

router = APIRouter()


@router.post("/v1/responses", openapi_extra=Takes(CreateResponse))
async def create_response(exchange: OpenExchange) -> Response:
    values, stream = await exchange.json(), exchange.stream
    body = await _checked(exchange, CreateResponse, values)
    earlier = await _earlier_items(exchange, body)
    conversation = await exchange.run(lambda: body.conversation_after(earlier, exchange.settings))
    await exchange.start(
        lambda: exchange.generation.chat(body.request(conversation, exchange.settings, stream), stream), body.stream
    )
    writer = ResponseWriter(values, conversation.toolbox, stream, body.stream)

    def keep() -> None:
        record = wire.encode({"response": writer.response, "items": earlier + (listed(values.get("input")) or [])})
        _store(exchange).put(stream.caller.client, writer.response["id"], record)

    async def events() -> AsyncIterator[bytes]:
        stored = await exchange.started() and body.store  # the first event names the model
        yield writer.begin()
        async for data in exchange.events(writer.add, writer.fail):
            if stored and writer.response["status"] != "in_progress":
                await exchange.run(keep)  # before the client hears that it is complete, and asks for it
            yield data

    if body.stream:
        return Streamed(events())
    async for event in stream:
        writer.add(event)
    if body.store and stream.summary:
        await exchange.run(keep)
    return wire.json_response(writer.response)


@router.post("/v1/responses/input_tokens", openapi_extra=Takes(ResponseInput))
async def count_input_tokens(exchange: OpenExchange) -> Response:
    body, stream = await _checked(exchange, ResponseInput, await exchange.json()), exchange.stream
    earlier = await _earlier_items(exchange, body)
    conversation = await exchange.run(lambda: body.conversation_after(earlier, exchange.settings))
    view = await exchange.run(
        lambda: exchange.generation.view_prompt(body.request(conversation, exchange.settings, stream), stream)
    )
    counts = {"input_tokens": view.tokens, "context_length": view.context_length}
    return wire.json_response({"object": "response.input_tokens", **counts})


@router.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, exchange: OpenExchange) -> Response:
    if exchange.request.query_params.get("stream", "false").lower() != "false":
        refuse("stream", "is not supported for a stored response", UNSUPPORTED)
    if not (record := await exchange.run(lambda: _load(exchange, response_id))):
        raise NotFoundError(f"The response {response_id[:80]!r} {GONE}.", code="response_not_found")
    return wire.json_response(record["response"])


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, exchange: OpenExchange) -> Response:
    if not await exchange.run(lambda: _store(exchange).delete(exchange.stream.caller.client, response_id)):
        raise NotFoundError(f"The response {response_id[:80]!r} {GONE}.", code="response_not_found")
    return wire.json_response({"id": response_id, "object": "response.deleted", "deleted": True})


async def _checked(exchange: Exchange, model: type[Input], values: dict[str, Any]) -> Input:
    """In `values` too, each item that is referred to takes the place of its reference, so it is stored with them."""
    body = await exchange.check(model, values)
    if not (wanted := {at: item.id for at, item in enumerate(body.input) if isinstance(item, ItemReference)}):
        return body
    records = await exchange.run(lambda: [_load(exchange, each) for each in set(map(response_of, wanted.values()))])
    stored = {item["id"]: item for record in records if record for item in record["response"]["output"]}
    for at, item_id in wanted.items():
        if item_id not in stored:
            raise NotFoundError(f"The item {item_id[:80]!r} {GONE}.", param=f"input[{at}].id", code="item_not_found")
        values["input"][at] = stored[item_id]
    return await exchange.check(model, values)


async def _earlier_items(exchange: Exchange, body: ResponseInput) -> list[Any]:
    if not (previous := body.previous_response_id):
        return []
    if not (record := await exchange.run(lambda: _load(exchange, previous))):
        message = f"The previous response {previous[:80]!r} {GONE}."
        raise InvalidRequestError(message, param="previous_response_id", code="previous_response_not_found")
    return record["items"] + record["response"]["output"]


def _load(exchange: Exchange, response_id: str) -> dict[str, Any] | None:
    record = _store(exchange).get(exchange.stream.caller.client, response_id)
    return exchange.parse_stored(record) if record else None


def _store(exchange: Exchange) -> Store:
    return exchange.request.app.state.store
