"""Everything that reaches into Gradio's private parts, which is why its version is pinned.

tests/ui/test_gradio_private.py checks each part by name.
"""

from __future__ import annotations

import base64
import secrets
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr
from fastapi.dependencies import models as fastapi_dependencies
from gradio import http_server, processing_utils, route_utils, routes, tunneling, utils
from gradio.context import LocalContext
from gradio.exceptions import ServerFailedToStartError
from gradio.routes import App
from gradio_client import handle_file
from gradio_client.utils import is_http_url_like, strip_invalid_filename_characters

from triptych.errors import TriptychError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

# The loading screen keeps the function that it finds, so it is given one that does nothing once main.js has run.
_END_EARLY_FRAMES = b"""<script>{
    const own = requestAnimationFrame;
    window.requestAnimationFrame = (draw) => (requestAnimationFrame === own ? 0 : own(draw));
    addEventListener("triptych-started", () => (window.requestAnimationFrame = own));
}</script>"""
_api_info: ContextVar[Any] = ContextVar("api_info", default=None)
_is_ours = ContextVar("is_ours", default=False)  # the app that this request is for


def temporary_folder() -> Path:
    """Gradio accepts inputs only from inside it."""
    return Path(utils.get_upload_folder()).resolve()


def is_url(path: str) -> bool:
    """Whether Gradio would download this input, and not open it."""
    return is_http_url_like(path)


def safe_file_name(name: str) -> str:
    return strip_invalid_filename_characters(name)


def set_current_request(page: gr.Blocks, request: Any) -> None:
    """ZeroGPU finds there whose quota to charge, and the port whose connections a worker must let go of."""
    LocalContext.request.set(gr.Request(request))
    LocalContext.blocks.set(page)


def is_in_notebook() -> bool:
    return "IPython" in sys.modules and utils.ipython_check()


def tune(page: Any, folder: Path, download: Callable[[str], Awaitable[str]]) -> None:
    """Keep the page's files in `folder`, fetch its URLs with `download`, and spare the CPU."""
    # Its queue polls a thousand times a second, even when idle, on cores that the model needs.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.04, 0.5
    # After every event it would go over the last 10,000 with pandas, for a dashboard that is turned off.
    page._queue.ANALYTICS_MAX_EVENTS, page._queue.ANAYLTICS_CACHE_FREQUENCY = 1, float("inf")
    # Given too few inputs, as from curl, it would log them and fail. All but the first are optional.
    page.validate_inputs = lambda event, inputs: inputs.extend([None] * (len(event.inputs) - len(inputs)))
    page.triptych_download = download
    for block in page.blocks.values():
        block.GRADIO_CACHE = str(folder)


def launch(
    page: gr.Blocks, folder: Path, around: Callable[[ASGIApp], ASGIApp], has_key: Callable[[Any], bool], **options: Any
) -> tuple[str, Any]:
    """Serve `around(Gradio's routes)`, and return the local URL and any share link. `has_key` takes headers."""
    app = _Wrapped(around, has_key)
    app.uploaded_file_dir = str(folder)
    # Without `_frontend` it does not give its own page 3 s to answer, which on a busy machine is too little.
    _, url, share_url = page.launch(_app=app, _frontend=False, **options)
    # Clients and proxies reuse a connection for 5 to 90 s. If we hung up first, a request sent just then would be lost.
    page.server.config.timeout_keep_alive = 120
    return url, share_url


def tune_mcp(page: Any, save: Callable[[str], str]) -> None:
    """`save` makes a file of a data URL. Gradio would keep it for good, in a folder that we do not clear."""
    from mcp.types import AudioContent

    if not (server := page.mcp_server_obj):
        raise TriptychError(f"--mcp-server could not start. {page.mcp_error}")

    def convert(arguments: dict[str, Any], places: list[list[str]]) -> Any:
        inline = {name: given for name, given in arguments.items() if [name] in places and str(given)[:5] == "data:"}
        return as_files(arguments | {name: handle_file(save(url)) for name, url in inline.items()}, places)

    def describe(event: Any, tool: str) -> tuple[str, dict[str, str]]:
        """Without its advice to use a tool for uploads, which is not offered."""
        return utils.get_function_description(event.fn)[:2]

    def with_sound(outputs: list[Any], root_url: str) -> list[Any]:
        """It gives only a link, which a client with no key cannot follow."""
        sounds = [base64.b64encode(Path(each["path"]).read_bytes()) for each in outputs if isinstance(each, dict)]
        heard = [AudioContent(type="audio", data=each.decode(), mimeType="audio/wav") for each in sounds]
        return [*heard, *as_content(outputs, root_url)]

    as_files = _replace(server, "convert_strings_to_filedata", convert)
    as_content = _replace(server, "postprocess_output_data", with_sound)
    _replace(server, "get_fn_description", describe)
    for parameter in (each for one in server.api_info["named_endpoints"].values() for each in one["parameters"]):
        if parameter["component"] == "Json":  # for which it writes a schema that is not valid, and so refuses each call
            listed = {"type": "array", "items": {"type": "object"}}
            parameter["type"] = listed if parameter["parameter_name"] == "history" else {"type": "object"}


def close(page: Any) -> None:
    """Free the port, and let go of the page. It need not have been launched."""
    if page.is_running:
        page.server.config.timeout_graceful_shutdown = 1  # an open page never hangs up by itself
        for tunnel in tunneling.CURRENT_TUNNELS:  # left open, it would share whatever listens on this port next
            if tunnel.local_port == page.server_port:
                tunnel.kill()
        if client := getattr(page.mcp_server_obj, "_client_instance", None):
            client.close()
        page.close(verbose=False)
    # Gradio's routes are closures over the page, and FastAPI remembers every function that it has looked at.
    for cached in vars(fastapi_dependencies).values():
        if hasattr(cached, "cache_clear"):
            cached.cache_clear()


async def is_logged_in(page: Any, connection: Any) -> bool:
    return await page.app.is_authenticated(connection)


def running_events(page: Any) -> set[str]:
    """Their ids, with those of events that wait."""
    return set(page._queue.event_ids_to_events)


def unread_events(page: Any) -> dict[str, str]:
    """The session of each event that has results which nobody has fetched."""
    pending = page._queue.pending_messages_per_session
    return {message.event_id: session for session, messages in pending.items() for message in messages._queue}


def drop_results(page: Any, event_id: str, session: str) -> None:
    waiting = page._queue.pending_messages_per_session[session]._queue
    others = [message for message in waiting if message.event_id != event_id]
    waiting.clear()
    waiting.extend(others)
    page._queue.pending_event_ids_session.get(session, set()).discard(event_id)


def forget_idle_sessions(page: Any) -> None:
    queue, states = page._queue, page.state_holder
    busy = {event.session_hash for event in queue.event_ids_to_events.values()}
    for session in states.session_data.keys() - busy:
        del states.session_data[session]
        states.time_last_used.pop(session, None)
    for session in queue.pending_event_ids_session.keys() - queue.pending_messages_per_session.keys():
        del queue.pending_event_ids_session[session]


class _Wrapped(App):
    """Gradio's application with ours around all of it. Mounting instead would lose share links and ZeroGPU."""

    def __init__(self, around: Callable[[ASGIApp], ASGIApp], has_key: Callable[[Any], bool]) -> None:
        super().__init__()
        self._has_key = has_key
        self._outermost = around(super().__call__)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _is_ours.set(True)
        await self._outermost(scope, receive, send)

    async def get_current_user(self, request: Any) -> str | None:
        """An MCP client cannot log in. It sends the key, which Gradio passes on when it calls its own endpoints."""
        return "key" if self._has_key(request.headers) else await super().get_current_user(request)

    @property
    def api_info(self) -> Any:
        """Kept for one request only: Gradio would show everyone snippets with the first visitor's address."""
        return _api_info.get()

    @api_info.setter
    def api_info(self, info: Any) -> None:
        _api_info.set(info)


# Gradio has no hook for the rest, so its own functions are replaced. Other apps in the process work as before.


async def _download(url: str, cache_dir: str) -> str:
    """It reads a file that an input names by URL into memory, whatever its size."""
    ours = getattr(LocalContext.blocks.get(None), "triptych_download", None)
    return await (ours(url) if ours else _gradios_download(url, cache_dir))


def _root_url(request: Any, route_path: str, root_path: str | None) -> str:
    """It writes links from the Host header, which by default nginx replaces with our own address."""
    return request.scope.get("public_url") or _gradios_root_url(request, route_path, root_path)


async def _parse_upload(parser: Any) -> Any:
    """It keeps the part of an upload that filled the disk, or whose sender left."""
    try:
        form = await _gradios_parse_upload(parser)
    except BaseException:
        for file in parser._files_to_close_on_error:
            with suppress(OSError):  # closing writes what is buffered
                file.close()
            Path(file.name).unlink(missing_ok=True)
        if parser.upload_progress is not None:
            parser.upload_progress.set_done(parser.upload_id)
        raise
    # It names a file's folder by the contents, so one visitor could find, and evict, what another sent.
    for file in form.getlist("files") if _is_ours.get() else ():
        if hasattr(file, "sha"):
            file.sha.update(secrets.token_bytes(16))
    return form


def _run_in_thread(server: Any) -> None:
    """It takes a server that has not started in 5 s for a port that is taken, and leaves that server running."""
    try:
        _gradios_run_in_thread(server)
    except ServerFailedToStartError:
        while server.thread.is_alive() and not server.started:
            time.sleep(0.01)
        if not server.started:
            raise


def _page_response(request: Any, **options: Any) -> Any:
    """Its loading screen goes on drawing sixty times a second once it is gone, which takes a seventh of a core."""
    response = _gradios_page_response(request=request, **options)
    if "public_url" in request.scope:
        response.body = response.body.replace(b"<head>", b"<head>" + _END_EARLY_FRAMES, 1)
        response.headers["content-length"] = str(len(response.body))
    return response


def _replace(owner: Any, name: str, ours: Callable[..., Any]) -> Any:
    theirs = getattr(owner, name)
    setattr(owner, name, ours)
    return theirs


_gradios_download = _replace(processing_utils, "async_ssrf_protected_download", _download)
_gradios_page_response = _replace(routes.templates, "TemplateResponse", _page_response)
_gradios_root_url = _replace(route_utils, "get_root_url", _root_url)
_gradios_parse_upload = _replace(route_utils.GradioMultiPartParser, "parse", _parse_upload)
_gradios_run_in_thread = _replace(http_server.Server, "run_in_thread", _run_in_thread)
