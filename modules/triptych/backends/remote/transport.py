"""HTTP to another server. Calls are tasks on one event loop, so cancelling closes the connection at any moment.

huggingface_hub's client is not used: it would send the user's Hub token to any address, and it reports an
upstream's errors without their codes.
"""

import asyncio
import json
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

import httpx2

from triptych import errors
from triptych.streams.stream import Stream

Reader = Callable[[httpx2.Response], Awaitable[None]]
TERMINAL_HEADER = "X-Triptych-Terminal"  # has a running Triptych apply the terminal's defaults, not the API's
CONVERSATION_HEADER = "X-Triptych-Conversation"  # says whose the cache on disk is
CONNECT_SECONDS = 10
TIMEOUT = httpx2.Timeout(600, connect=CONNECT_SECONDS)
ERRORS: dict[int, type[errors.TriptychError]] = {
    400: errors.InvalidRequestError,
    404: errors.ModelNotFoundError,
    405: errors.ModelNotFoundError,
    413: errors.TooLargeError,
    422: errors.InvalidRequestError,
    429: errors.BusyError,
    503: errors.ModelLoadError,
}
TGI_ERRORS = {"validation": 422, "overloaded": 429}
# Few servers have a code for a prompt that is too long.
OVERFLOW = re.compile(
    r"maximum (context|model|allowed( input)?) length|context length is only"  # vLLM, SGLang
    r"|model's context length|\(context length \d|exceeds? (the )?(available )?context"  # also Ollama, llama.cpp
    r"|`inputs` (tokens \+|must have less than)"  # TGI
    r"|prompt.{0,40} is too long",
    re.IGNORECASE,
)


class Transport:
    def __init__(self, base_url: str, key: str | None, network: httpx2.AsyncBaseTransport | None = None) -> None:
        self._key = key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
        self._client = httpx2.AsyncClient(
            base_url=base_url, headers=headers, timeout=TIMEOUT, limits=limits, transport=network
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="triptych-remote", daemon=True)
        self._thread.start()

    @property
    def url(self) -> httpx2.URL:
        return self._client.base_url

    def start(self, path: str, stream: Stream, read: Reader, **request: Any) -> None:
        """Return once the server has accepted the request, or raise its refusal. `read` then ends the stream.

        If anything else ends it first, the connection is closed, which is how a server is told to stop.
        """
        if stream.ended:
            return
        accepted: Future[None] = Future()

        async def call() -> None:
            try:
                async with self._client.stream(
                    "POST" if request.keys() & {"json", "files"} else "GET", path, **request
                ) as response:
                    if response.status_code != 200:
                        await response.aread()
                        raise self._refusal(response)
                    accepted.set_result(None)
                    await read(response)
                if not stream.ended:
                    raise errors.UpstreamError("The remote server closed the stream before the answer was complete.")
            except Exception as error:
                (stream.fail if accepted.done() else accepted.set_exception)(self._explain(error))
            except asyncio.CancelledError:
                stream.fail(errors.GenerationError(errors.MODEL_SHUT_DOWN))  # it has ended already, unless by `close`
                raise

        task = asyncio.run_coroutine_threadsafe(call(), self._loop)
        task.add_done_callback(lambda _: accepted.cancel())
        stream.on_end(lambda: stream.summary or task.cancel())
        with suppress(CancelledError):
            accepted.result()

    def fetch_json(self, path: str, within: Stream | None = None, **request: Any) -> Any:
        """It is given up when `within` ends."""
        stream, bodies = (within or Stream()).child(), []

        async def read(response: httpx2.Response) -> None:
            bodies.append(json.loads(await response.aread()))
            stream.cancel()

        self.start(path, stream, read, **{"timeout": 2 * CONNECT_SECONDS} | request)
        list(stream)
        if not bodies:
            stream.require_open()
        return bodies[0]

    async def post_json(self, path: str, body: Any) -> Any:
        """For a `read` that has more to ask."""
        response = await self._client.post(path, json=body)
        if response.status_code != 200:
            raise self._refusal(response)
        return response.json()

    async def events(self, response: httpx2.Response) -> AsyncIterator[dict[str, Any]]:
        """The JSON of each server-sent event. One that reports an error is raised."""
        pending = b""
        # Not `aiter_lines`, which also breaks at the Unicode line separators that JSON text may hold.
        async for data in response.aiter_bytes():
            *lines, pending = (pending + data).split(b"\n")
            for name, _, payload in (line.strip().partition(b":") for line in lines):
                if name in (b"data", b"error") and payload.strip() not in (b"", b"[DONE]"):
                    event = json.loads(payload)
                    if name == b"error" or event.get("error") or event.get("object") == "error":
                        raise self._error(TGI_ERRORS.get(event.get("error_type"), 500), event)
                    yield event

    def close(self) -> None:
        async def hang_up() -> None:
            calls = asyncio.all_tasks() - {asyncio.current_task()}
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            await self._client.aclose()

        asyncio.run_coroutine_threadsafe(hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _refusal(self, response: httpx2.Response) -> errors.TriptychError:
        if response.status_code in (401, 403):  # the body often quotes part of the key
            return errors.UpstreamError(f"The remote server refused this server's key ({response.status_code}).")
        try:
            body = response.json()
        except ValueError:
            body = response.text
        error = self._error(response.status_code, body)
        if isinstance(error, errors.BusyError) and (wait := response.headers.get("retry-after", "")).isdigit():
            error.retry_after = wait
        return error

    def _error(self, status: int, body: Any) -> errors.TriptychError:
        detail = (body.get("error") or body.get("detail") or body) if isinstance(body, dict) else body
        detail = detail if isinstance(detail, dict) else {"message": detail}
        code, param = detail.get("code"), detail.get("param")
        kind = ERRORS.get(code if isinstance(code, int) and status == 500 else status, errors.UpstreamError)
        by_code = code == "context_length_exceeded" or detail.get("type") == "exceed_context_size_error"
        if by_code or (kind is not errors.BusyError and OVERFLOW.search(str(detail.get("message"))[:1000])):
            kind, code = errors.ContextLengthError, None
        message = self._without_key(self._quoted(detail.get("message") or status))[:1000]
        named = {name: self._without_key(v) for name, v in (("param", param), ("code", code)) if isinstance(v, str)}
        return kind(message, **named)

    def _quoted(self, words: object) -> str:
        return f"The remote server says: {words}"

    def _explain(self, error: Exception) -> errors.TriptychError:
        if isinstance(error, errors.TriptychError):
            return error
        if isinstance(error, httpx2.LocalProtocolError):  # its message would quote the header
            return errors.UpstreamError("The key for the remote server has characters that a header cannot hold.")
        problem = (
            "could not be reached, or hung up" if isinstance(error, httpx2.HTTPError) else "sent an unreadable reply"
        )
        return errors.UpstreamError(
            self._without_key(f"The remote server {problem} ({type(error).__name__}: {error}).")
        )

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text
