"""The routes under /v1/messages."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Response

from triptych.protocols.anthropic.reading import CreateMessage, MessageInput
from triptych.protocols.anthropic.writing import PING, MessageWriter, error_body, error_event
from triptych.web import wire
from triptych.web.exchange import OpenExchange
from triptych.web.openapi import Takes
from triptych.web.protocol import WireProtocol
from triptych.web.streaming import Streamed

DIRECTIONS = (
    "Give an Anthropic client this server's address, without /v1, as its base URL. "
    "It serves POST /v1/messages and /v1/messages/count_tokens."
)

router = APIRouter()
# The last two prefixes are what a wrong base URL comes to.
protocol = WireProtocol([router], ("/v1/messages/", "/v1/v1/messages/", "/messages/"), error_body, DIRECTIONS)


@router.post("/v1/messages", openapi_extra=Takes(CreateMessage))
async def create_message(exchange: OpenExchange) -> Response:
    body, stream = await exchange.read(CreateMessage), exchange.stream
    await exchange.start(lambda: exchange.generation.chat(body.request(exchange.settings, stream), stream), body.stream)
    writer = MessageWriter(body, stream.heading)

    async def events() -> AsyncIterator[bytes]:
        if await exchange.started():  # the first event names the model
            yield writer.begin()
        async for data in exchange.events(writer.add, error_event):
            yield data

    if body.stream:
        return Streamed(events(), keep_alive=PING)
    writer.begin()
    await exchange.fold(writer.add)
    return wire.json_response(writer.message)


@router.post("/v1/messages/count_tokens", openapi_extra=Takes(MessageInput))
async def count_message_tokens(exchange: OpenExchange) -> Response:
    body, stream = await exchange.read(MessageInput), exchange.stream
    view = await exchange.run(lambda: exchange.generation.view_prompt(body.request(exchange.settings, stream), stream))
    return wire.json_response({"input_tokens": view.tokens})
