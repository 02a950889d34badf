"""A running Triptych, over HTTP. It imports little, so that an answer starts within a second."""

import base64
import hashlib
import json
from typing import Any

import httpx2

from triptych.backends.remote.chunk_reader import ChunkReader
from triptych.backends.remote.fingerprint import ROUTE, told_weights
from triptych.backends.remote.transport import TERMINAL_HEADER, Transport
from triptych.errors import InvalidRequestError, ModelNotFoundError, TriptychError, UpstreamError
from triptych.running import owner_token_for
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, Downloaded, Fingerprint, Segment, TextDelta, Usage

Json = dict[str, Any]


class ServerTransport(Transport):
    """Its errors are the user's own, and need no word of a remote server."""

    def _refusal(self, response: httpx2.Response) -> TriptychError:
        if response.status_code == 401:
            return UpstreamError("The key is wrong or missing. Give --api-key, or set TRIPTYCH_API_KEY.")
        return super()._refusal(response)

    def _quoted(self, words: object) -> str:
        return str(words)

    def _without_key(self, text: str) -> str:
        return text

    def _explain(self, error: Exception) -> TriptychError:
        if isinstance(error, httpx2.ConnectError):
            return UpstreamError(f"No Triptych answers at {self._client.base_url}. Start one with `triptych`.")
        return super()._explain(error)


class Served:
    def __init__(self, url: str, key: str | None, app: Any = None) -> None:
        """`app` stands in for the network."""
        self.identity = url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        try:
            if httpx2.URL(url).scheme not in ("http", "https"):
                raise httpx2.InvalidURL("it must start with http:// or https://")
        except httpx2.InvalidURL as error:
            raise InvalidRequestError(f"--url is no address: {error}.") from None
        self._transport = ServerTransport(
            url, None if app else owner_token_for(url) or key, app and httpx2.ASGITransport(app)
        )

    @property
    def routes(self) -> "Served":
        return self

    def fingerprint(self, name: str, role: str, stream: Stream) -> Fingerprint:
        try:
            return Fingerprint(**self.post(f"v1/{ROUTE}", {"model": name, "role": role}, stream))
        except ModelNotFoundError:  # or the route is not: another kind of server can still answer, or name the fault
            listed = told_weights(self._transport, "v1/", name, role, stream)
            return Fingerprint(hashlib.sha256(json.dumps(listed).encode()).hexdigest())

    def chat(self, body: Json, stream: Stream) -> None:
        reader = ChunkReader(stream, 1, ())

        async def read(response: httpx2.Response) -> None:
            async for chunk in self._transport.events(response):
                stream.heading.model = chunk["model"]
                reader.read(chunk)
            reader.close()

        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        self._transport.start("v1/chat/completions", stream, read, json=body | streamed, headers={TERMINAL_HEADER: "1"})

    def attachment(self, name: str, data: bytes) -> Json:
        return {"type": "file", "file": {"filename": name, "file_data": base64.b64encode(data).decode()}}

    def transcribe(self, data: bytes, body: Json, translate: bool, stream: Stream) -> None:
        async def read(response: httpx2.Response) -> None:
            heard = json.loads(await response.aread())
            for each in heard["segments"]:
                stream.put(Segment(each["start"], each["end"], each["text"], heard["language"]))
            stream.finish(Usage())

        route, form = "translations" if translate else "transcriptions", body | {"response_format": "verbose_json"}
        self._transport.start(f"v1/audio/{route}", stream, read, files={"file": data}, data=form, timeout=None)

    def speak(self, body: Json, stream: Stream) -> None:
        async def read(response: httpx2.Response) -> None:
            async for pcm in response.aiter_bytes():
                stream.put(AudioDelta(pcm))
            stream.finish(Usage())

        self._transport.start("v1/audio/speech", stream, read, json=body | {"response_format": "pcm"})

    def pull(self, name: str, stream: Stream, update: bool) -> None:
        async def read(response: httpx2.Response) -> None:
            async for line in response.aiter_lines():
                if "error" in (news := json.loads(line.strip() or "{}")):
                    raise UpstreamError(news["error"])
                if "total" in news:
                    stream.put(Downloaded(name, news["completed"], news["total"]))
                elif "note" in news:
                    stream.put(TextDelta(0, news["note"]))
                elif news.get("status") == "success":
                    stream.finish(Usage())

        self._transport.start("api/pull", stream, read, json={"model": name} | ({"update": True} if update else {}))

    def post(self, route: str, body: Json, stream: Stream) -> Json:
        return self._transport.fetch_json(route.lstrip("/"), stream, json=body, timeout=None)

    def models(self, loaded_only: bool) -> Json:
        return self._transport.fetch_json("v1/models", params={"state": "ready"} if loaded_only else {})
