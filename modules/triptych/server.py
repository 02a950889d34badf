"""Wires the page, the API and the generation module together on one port."""

import asyncio
import atexit
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from html import escape
from typing import Any

import gradio as gr
from gradio.context import LocalContext
from gradio.routes import App as GradioApp
from gradio.tunneling import CURRENT_TUNNELS
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from triptych.errors import InvalidRequestError
from triptych.generation import Generation, Pair
from triptych.library import functions
from triptych.protocols.fastchat import heartbeat
from triptych.protocols.offered import offered_protocols
from triptych.settings import Settings, on_zerogpu, read_settings
from triptych.ui.page import build_page, page_options
from triptych.ui.uploads import Files
from triptych.ui.visits import Visits
from triptych.web.app import Api
from triptych.web.guard import Guard, is_key
from triptych.web.page_guard import FEWEST_EVENTS, PageGuard

logger = logging.getLogger(__name__)

FAREWELL_SECONDS = 1.5  # for open pages to get what was written of their answers


class Server:
    """A running app. `close()` stops it, and leaves the models loaded."""

    def __init__(self, settings: Settings, chat_model: Pair | None = None) -> None:
        _configure_logging(settings)
        self._generation = generation = Generation(settings, chat_model)
        self._closed = threading.Event()
        self._files = Files(generation)
        self._page = build_page(generation, self._files)
        self._visits = Visits(self._page, self._files)
        if on_zerogpu():  # a worker has only the models that were there before the Space launched
            generation.warm_up("chat_model", "vision_model", "asr_model")
        try:
            _, url, self.share_url = self._page.launch(
                _app=_SharedPort(generation, self._visits, self._files),
                server_name=f"[{settings.host}]" if ":" in settings.host.strip("[]") else settings.host,
                server_port=settings.port,
                share=settings.share,
                auth=(lambda _user, password: is_key(password, settings)) if settings.api_key else None,
                auth_message=f"The password of {escape(settings.title)} is its API key. Any user name will do.",
                max_file_size=int(settings.max_body_mb * 1e6),
                prevent_thread_lock=True,
                quiet=True,
                ssr_mode=False,  # with it, a Node server would answer for /v1
                mcp_server=False,
                enable_monitoring=False,
                height=720,
                # Enough that events wait in our queue, which is fair, and not in Gradio's.
                max_threads=2 * max(settings.max_queue, FEWEST_EVENTS),
                **page_options(),
            )
        except OSError as error:
            self._files.close()
            where = f"{settings.host}, port {settings.port or os.getenv('GRADIO_SERVER_PORT', '7860 and up')}"
            raise InvalidRequestError(f"Cannot listen on {where}: it is taken, or not this machine's.") from error
        self._files.open()
        atexit.register(self._files.close)
        self.url: str = url.rstrip("/")
        print(f"Page: {self.share_url or self.url}\nAPI:  {self.share_url or self.url}/v1", flush=True)
        if settings.public and not settings.api_key:
            logger.warning("Others can reach this app, and it has no key: anyone may use it. Set --api-key.")
        threading.Thread(target=generation.warm_up, args=("chat_model",), name="triptych-warm-up", daemon=True).start()
        if settings.fastchat_controller:
            arguments = (generation, settings.fastchat_worker_address or self.url, self._closed)
            threading.Thread(
                target=heartbeat.keep_registered, args=arguments, name="triptych-heartbeat", daemon=True
            ).start()

    def close(self) -> None:
        self._closed.set()
        self._generation.close()
        self._visits.wait_for_events(FAREWELL_SECONDS)
        if server := getattr(self._page, "server", None):
            server.config.timeout_graceful_shutdown = 1  # an open page never hangs up by itself
        for tunnel in CURRENT_TUNNELS:  # left open, it would share whatever listens on this port next
            if tunnel.local_port == self._page.server_port:
                tunnel.kill()
        self._page.close(verbose=False)
        self._files.close()
        atexit.unregister(self._files.close)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server({self.url!r})"


def launch(*, model: Any = None, block: bool | None = None, **settings: Any) -> Server:
    """Serve the page and the API, on the models already loaded. Each flag of `triptych --help` is a keyword.

    `model` is the chat model: a name, a folder or (model, tokenizer). A script blocks here until it is
    interrupted, unless `block` is False; a notebook shows the page and goes on.
    """
    if model is not None and "chat_model" in settings:
        raise InvalidRequestError("Give either model or chat_model, not both.")
    if model is not None and not isinstance(model, tuple):
        settings["chat_model"] = model
    if "google.colab" in sys.modules:
        settings.setdefault("share", True)  # the only way in from there
    checked, pair = read_settings(**settings), model if isinstance(model, tuple) else None
    server = Server(checked, pair)
    functions.share_generation(Generation(checked, pair, keep_loaded=True))
    if block is None:
        block = not (hasattr(sys, "ps1") or sys.flags.interactive or "ipykernel" in sys.modules)
    if block:
        with server:
            wait_for_signal()
    return server


def wait_for_signal() -> None:
    """Return on Ctrl-C or SIGTERM."""
    on_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if on_main else None
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)
    if previous is not None:
        signal.signal(signal.SIGTERM, previous)


class _SharedPort(GradioApp):
    """Gradio's application with our guard around all of it. Mounting instead would lose share links and ZeroGPU."""

    def __init__(self, generation: Generation, visits: Visits, files: Files) -> None:
        super().__init__()
        self.uploaded_file_dir = str(files.folder)
        api = Api(generation, offered_protocols(generation.settings))
        self._visits = visits
        self._guard = Guard(generation.settings, api, PageGuard(generation, super().__call__, visits))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if (
                on_zerogpu() and scope["type"] == "http"
            ):  # it charges the quota to the visitor whose header it finds here
                LocalContext.request.set(gr.Request(Request(scope)))
            return await self._guard(scope, receive, send)
        tidying = asyncio.create_task(self._visits.keep_tidy())
        try:
            await super().__call__(scope, receive, send)
        finally:
            tidying.cancel()


def _configure_logging(settings: Settings) -> None:
    ours = logging.getLogger("triptych")
    ours.setLevel(settings.log_level.upper())
    if not ours.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
        ours.addHandler(handler)
