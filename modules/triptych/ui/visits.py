"""Makes Gradio forget. It would keep 10,000 visitors' last inputs and outputs, and any result that nobody read.

Nothing of Gradio's is needed once a visit's events have ended. This runs on the server's event loop.
"""

import asyncio
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from html import escape
from typing import Any

import gradio as gr

from triptych.ui import gradio_private
from triptych.ui.uploads import STATIC, Files

TICK_SECONDS, SWEEP_SECONDS = 1.0, 60.0
UNREAD_SECONDS = 300.0  # for a caller who posts an event with curl, and asks for its result by hand


@dataclass
class _Event:
    claims: ExitStack
    last_running: float


class Visits:
    def __init__(self, page: gr.Blocks, files: Files) -> None:
        self._page = page
        self._files = files
        self._events: dict[str, _Event] = {}

    async def is_logged_in(self, connection: Any) -> bool:
        return await gradio_private.is_logged_in(self._page, connection)

    def login_page(self) -> str:
        """Gradio's own would ask for a user name."""
        return (STATIC / "login.html").read_text("utf-8").replace("{title}", escape(str(self._page.title)))

    def may_read(self, path: str) -> bool:
        return self._files.may_read(path)

    def note_upload(self, address: str, paths: list[str]) -> None:
        self._files.note(address, paths)

    def note_event(self, event_id: str, claims: ExitStack) -> None:
        self._events[event_id] = _Event(claims, time.monotonic())

    def wait_for_events(self, seconds: float) -> None:
        """Until their results have been read. The one method for another thread."""
        deadline = time.monotonic() + seconds
        while self._events and time.monotonic() < deadline:
            time.sleep(0.05)

    async def keep_tidy(self) -> None:
        """Runs until it is cancelled."""
        swept = -SWEEP_SECONDS
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._forget_events()
            gradio_private.forget_idle_sessions(self._page)
            if time.monotonic() - swept > SWEEP_SECONDS:
                with suppress(OSError):  # the disk may be full now, and not at the next sweep
                    await asyncio.to_thread(self._files.sweep)
                swept = time.monotonic()

    def _forget_events(self) -> None:
        running, unread = gradio_private.running_events(self._page), gradio_private.unread_events(self._page)
        now = time.monotonic()
        for event_id, event in list(self._events.items()):
            if event_id in running:
                event.last_running = now
            elif event_id not in unread or now - event.last_running > UNREAD_SECONDS:
                self._events.pop(event_id).claims.close()
                if event_id in unread:
                    gradio_private.drop_results(self._page, event_id, unread[event_id])
