"""A WebSocket that carries JSON: its place among the requests, its limits, and when it is hung up on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from triptych.errors import InvalidRequestError, TooLargeError, TriptychError
from triptych.generation import Generation
from triptych.requests.json_limits import load_json
from triptych.streams.stream import Stream
from triptych.web import body_limits, wire
from triptych.web.callers import caller_of

SECONDS_TO_READ = 30.0  # for one message
LONGEST_QUIET = 900.0  # seconds with no message either way
MOST_UNREAD_BYTES = 32 << 20
BYTES_A_SOCKET = 4 << 20  # its buffers, and the sound of a usual turn
GOING_AWAY, POLICY_VIOLATION = 1001, 1008

Json = dict[str, Any]


class JsonSocket:
    def __init__(self, peer: WebSocket) -> None:
        """Raises if there is no room, which refuses the handshake."""
        self.generation: Generation = peer.app.state.generation
        self.stream = Stream(caller_of(peer.scope))
        self._peer = peer
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._unread = 0
        self._active_at = asyncio.get_running_loop().time()
        try:
            self.generation.admission.admit(self.stream)
            self.stream.footprint.hold(BYTES_A_SOCKET)
        except TriptychError as error:
            self.stream.fail(error)
            raise

    def send(self, message: Json) -> None:
        """Never waits, so that a slow reader holds up nothing else in its call."""
        if self.stream.ended:
            return
        text = wire.encode(message).decode()
        try:
            if self._unread > MOST_UNREAD_BYTES:
                raise TooLargeError("The client does not read what it is sent.")
            self.stream.footprint.hold(len(text))
        except TriptychError as error:
            return self.stream.fail(error)
        self._unread += len(text)
        self._outbox.put_nowait(text)

    async def serve(self, handle: Callable[[Json], Awaitable[None]], refuse: Callable[[TriptychError], Json]) -> None:
        """Until either side ends it. `refuse` words an error, of a message that is no JSON or of the whole socket."""
        parts = [self._read(handle, refuse), self._write(), self._watch()]
        tasks = list(map(asyncio.create_task, parts))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(WebSocketDisconnect):
                done.pop().result()
        finally:
            self.stream.cancel()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if error := self.stream.error:
            with suppress(TimeoutError, WebSocketDisconnect, RuntimeError):
                async with asyncio.timeout(1):
                    await self._peer.send_text(wire.encode(refuse(error)).decode())
                    await self._peer.close(GOING_AWAY if error.status >= 500 else POLICY_VIOLATION, str(error)[:100])

    async def _read(self, handle: Callable[[Json], Awaitable[None]], refuse: Callable[[TriptychError], Json]) -> None:
        while (message := await self._peer.receive())["type"] != "websocket.disconnect":
            self._active_at = asyncio.get_running_loop().time()
            try:
                values = await self._parsed(message.get("text") or message.get("bytes") or "")
            except TriptychError as error:
                self.send(refuse(error))
            else:
                await handle(values)
            await asyncio.sleep(0)  # with messages waiting, nothing above would let the others run

    async def _parsed(self, text: str | bytes) -> Json:
        limits = self.generation.settings
        if len(text) > limits.max_json_mb * 1e6:
            raise TooLargeError(f"The event is over the limit of {limits.max_json_mb:g} MB.")
        is_small = len(text) < body_limits.PARSED_OFF_THE_LOOP
        values = (
            load_json(text, limits, "The event")
            if is_small
            else await asyncio.to_thread(load_json, text, limits, "The event")
        )
        if not isinstance(values, dict):
            raise InvalidRequestError("The event must be a JSON object.")
        return values

    async def _write(self) -> None:
        while True:
            text = await self._outbox.get()
            try:
                async with asyncio.timeout(SECONDS_TO_READ):
                    await self._peer.send_text(text)
            except TimeoutError:
                return self.stream.fail(InvalidRequestError("The client does not read what it is sent."))
            except RuntimeError:  # how the server says that the socket has closed meanwhile
                return
            self._unread -= len(text)
            self.stream.footprint.hold(-len(text))
            self._active_at = asyncio.get_running_loop().time()

    async def _watch(self) -> None:
        now = asyncio.get_running_loop().time
        while not self.stream.ended:
            if (left := self._active_at + LONGEST_QUIET - now()) <= 0:
                message = f"Nothing was sent for {LONGEST_QUIET:g} seconds."
                return self.stream.fail(InvalidRequestError(message, code="session_expired"))
            await self.stream.wait_async(0, left)
