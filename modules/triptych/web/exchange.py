"""One HTTP request's dealings with the generation module, from reading the body to the client leaving."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import Depends, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from triptych.errors import InvalidRequestError, TriptychError
from triptych.generation import Generation
from triptych.requests.fields import BOOKKEEPING, Fields
from triptych.streams.answer import Answer
from triptych.streams.stream import Caller, Stream
from triptych.types import Event
from triptych.web import body_limits

Result = TypeVar("Result")
KEEP_ALIVE_SECONDS = 15


class Exchange:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.generation: Generation = request.app.state.generation
        self.settings = self.generation.settings
        self.stream = Stream(Caller(body_limits.client_address(request.scope)))
        # Released only once the whole response is sent, since a slow reader keeps it in memory.
        self._memory = self.stream.footprint.claim = self.generation.admission.memory.claim(self.stream.caller.client)
        self._watcher: asyncio.Task[None] | None = None

    async def json(self) -> Fields:
        self.generation.admission.admit(self.stream)
        _, values = await body_limits.json_body(self.request, self.settings, self._memory)
        self._watcher = asyncio.create_task(self._cancel_when_client_leaves())
        return Fields(values)

    async def form(self, lists: tuple[str, ...]) -> Fields:
        """Files come as bytes, and the fields named in `lists` as lists."""
        if not self.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise InvalidRequestError(
                "The body must be multipart/form-data, with the recording as 'file'.", param="file"
            )
        self.generation.admission.admit(self.stream)
        body: Any = body_limits.chunks(self.request, self.settings.max_body_mb, self._memory)
        try:
            form = await MultiPartParser(self.request.headers, body, max_files=4, max_fields=64).parse()
        except TriptychError:
            raise
        except (MultiPartException, ValueError, LookupError) as error:
            raise InvalidRequestError(f"The form cannot be read: {getattr(error, 'message', error)}") from None
        self._watcher = asyncio.create_task(self._cancel_when_client_leaves())
        values: dict[str, Any] = {}
        for name, given in form.multi_items():
            value, name = await given.read() if isinstance(given, UploadFile) else given, name.removesuffix("[]")
            values[name] = [*values.get(name, ()), value] if name in lists else value
        await form.close()
        return Fields(values)

    def done_reading(self, fields: Fields) -> None:
        if self.settings.strict:
            fields.refuse_unread(*BOOKKEEPING)

    async def run(self, blocking: Callable[[], Result]) -> Result:
        """On a thread that the page does not need: a request can wait minutes for a download."""
        return await anyio.to_thread.run_sync(blocking, limiter=self.request.app.state.threads)

    async def whole(self) -> Answer:
        answer = Answer()
        async for event in self.stream:
            answer.add(event)
        if self.stream.cancelled:
            raise ClientDisconnect
        return answer

    async def events(
        self, translate: Callable[[Event], bytes], failure: Callable[[TriptychError], bytes]
    ) -> AsyncIterator[bytes]:
        """Server-sent events, with a comment now and then so that proxies keep a quiet stream open."""
        try:
            while (events := await self.stream.take_async(KEEP_ALIVE_SECONDS)) is not None:
                if data := b"".join(map(translate, events)) if events else b": keep-alive\n\n":
                    yield data
        except TriptychError as error:
            yield failure(error)

    def close(self) -> None:
        self.stream.cancel()
        self._memory.release()
        if self._watcher:
            self._watcher.cancel()

    async def _cancel_when_client_leaves(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self.stream.cancel()


class Streamed(StreamingResponse):
    """The exchange watches for the client leaving, so this only sends."""

    def __init__(self, content: AsyncIterator[bytes], media_type: str = "text/event-stream") -> None:
        super().__init__(
            content, media_type=media_type, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)


async def _open_exchange(request: Request) -> AsyncIterator[Exchange]:
    exchange = Exchange(request)
    try:
        yield exchange
    except TriptychError as error:
        exchange.stream.fail(error)
        raise
    finally:
        exchange.close()  # FastAPI gets here once the whole response is sent


OpenExchange = Annotated[Exchange, Depends(_open_exchange)]
