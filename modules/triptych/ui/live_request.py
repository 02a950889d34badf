"""Follows a request from the page or a Gradio event, never blocking the loop."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from html import escape

import gradio as gr

from triptych.errors import TriptychError
from triptych.streams.answer import Answer
from triptych.streams.stream import Stream
from triptych.types import Event
from triptych.web.callers import caller_of
from triptych.web.mcp_calls import end_with_its_call

# Each update costs the server and the browser time that a CPU would otherwise spend on tokens, so they
# slow down once there is more on the page than anyone has read.
FIRST_PAUSE, LONGEST_PAUSE = 0.08, 0.3


def address_of(visitor: gr.Request | None) -> str:
    return visitor.request.scope.get("address", "") if visitor and visitor.request else ""


def stream_for(visitor: gr.Request | None) -> Stream:
    """Gradio's routes for curl make up a session for each call, so there the client is the address."""
    if not (visitor and visitor.request):
        return Stream()
    client = address_of(visitor) if "/call/" in visitor.request.url.path else f"page:{visitor.session_hash}"
    stream = Stream(replace(caller_of(visitor.request.scope), client=client))
    end_with_its_call(visitor.request.scope, stream)
    return stream


class LiveRequest:
    """One request, started on a thread of its own since it may wait for a download."""

    def __init__(self, stream: Stream, start: Callable[[Stream], object]) -> None:
        self.stream = stream
        self.answer = Answer()
        self.done = False

        def run() -> None:
            try:
                start(self.stream)
            except Exception as error:
                self.stream.fail(error)

        threading.Thread(target=contextvars.copy_context().run, args=(run,), name="triptych-page", daemon=True).start()

    @property
    def error(self) -> TriptychError | None:
        return self.stream.error

    async def read(self, timeout: float) -> None:
        try:
            events = await self.stream.take_async(timeout)
        except TriptychError:
            events = None
        for event in events or ():
            self._add(event)
        self.done = events is None

    def _add(self, event: Event) -> None:
        self.answer.add(event)

    def __enter__(self) -> "LiveRequest":
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.cancel()

    def raise_failure(self) -> None:
        if self.error:
            raise shown_error(self.error)


def shown_error(error: Exception) -> gr.Error:
    """Gradio shows an error's message as HTML."""
    return gr.Error(escape(str(error), quote=False), print_exception=False)


async def following(live: LiveRequest) -> AsyncIterator[None]:
    """Ticks until the request ends, with or without news: Gradio can stop a generator only where it yields."""
    yield
    pause = FIRST_PAUSE
    while not live.done:
        await live.read(LONGEST_PAUSE)
        yield
        if not live.stream.ended:
            await asyncio.sleep(pause)
        if live.answer.choices[0].text or live.answer.choices[0].reasoning:
            pause = min(LONGEST_PAUSE, 1.3 * pause)
