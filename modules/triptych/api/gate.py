"""What every HTTP request passes first: its id, the key, and whether another site's page may make it."""

import hmac
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triptych.api import wire
from triptych.api.app import is_api_path
from triptych.settings import Settings, is_loopback

REQUEST_ID = re.compile(r"[ -~]{1,200}")
# Whatever text reaches the page, the browser then fetches nothing from elsewhere and sends no form there.
PAGE_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'self' 'unsafe-inline' blob:; form-action 'self'; object-src 'none'"
)


SHARE_ASSETS = "https://gradio.s3-us-west-2.amazonaws.com"  # Gradio keeps its own scripts out of the tunnel


def is_key(given: str, settings: Settings) -> bool:
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    return hmac.compare_digest(given.encode(errors="replace"), key.encode())


class Gate:
    """Stands outside Gradio's own layers, whose CORS would let any site in."""

    def __init__(self, settings: Settings, api: ASGIApp, page: ASGIApp | None = None) -> None:
        self._settings = settings
        self._api = api
        self._page = page or api
        self._policy = PAGE_POLICY.replace("blob:;", f"blob: {SHARE_ASSETS};") if settings.share else PAGE_POLICY
        self._origins = {origin.rstrip("/").lower() for origin in settings.enable_cors}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._page(scope, receive, send)
        headers, for_api = Headers(scope=scope), is_api_path(scope["path"])
        origin, given_id = headers.get("origin"), headers.get("x-request-id", "")
        invited = origin is not None and not self._origins.isdisjoint({"*", origin.lower()})
        added = {"x-request-id": given_id if REQUEST_ID.fullmatch(given_id) else wire.new_id("req_")}
        added["x-content-type-options"] = "nosniff"
        if origin and invited:
            added |= {
                "access-control-allow-origin": origin,
                "access-control-expose-headers": "x-request-id, retry-after",
            }

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                outgoing = MutableHeaders(scope=message)
                outgoing.update(added)
                outgoing.add_vary_header("Origin")
                if outgoing.get("content-type", "").startswith("text/html"):
                    outgoing.setdefault("content-security-policy", self._policy)
            await send(message)

        app = self._api if for_api else self._page
        if origin and not invited and not self._is_own_page(origin, headers):
            app = _refusal(403, f"Pages of {origin[:200]} may not use this server. Allow them with --enable-cors.")
        elif invited and for_api and scope["method"] == "OPTIONS":
            app = _preflight(headers)
        elif for_api and scope["path"] != "/health" and not self._has_key(headers):
            message = "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY'."
            app = _refusal(401, message, "invalid_api_key", {"WWW-Authenticate": "Bearer"})
        elif not for_api and scope["method"] == "POST":
            return await self._bounded(scope, receive, send_with_headers, headers)
        await app(scope, receive, send_with_headers)

    def _is_own_page(self, origin: str, headers: Headers) -> bool:
        try:
            parts = urlsplit(origin)
        except ValueError:
            return False
        same = headers.get("sec-fetch-site") == "same-origin" or parts.netloc in (
            headers.get("host"),
            headers.get("x-forwarded-host"),
        )
        # Another site can point its own name at 127.0.0.1, and its page then counts as the same origin.
        return same and (self._settings.public or bool(self._settings.api_key) or is_loopback(parts.hostname or ""))

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return not self._settings.api_key or (scheme.lower() == "bearer" and is_key(token.strip(), self._settings))

    async def _bounded(self, scope: Scope, receive: Receive, send: Send, headers: Headers) -> None:
        """Gradio limits the size of uploaded files, and not that of its other requests."""
        limit = self._settings.max_body_mb + 1 if scope["path"].endswith("/upload") else self._settings.max_json_mb
        declared, size = headers.get("content-length", ""), 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            return {"type": "http.disconnect"} if size > limit * 1e6 else message

        too_large = declared.isdigit() and int(declared) > limit * 1e6
        app = _refusal(413, f"The body is over the limit of {limit:g} MB.", "too_large") if too_large else self._page
        await app(scope, counted, send)


def _refusal(status: int, message: str, code: str | None = None, headers: dict[str, str] | None = None) -> Response:
    return wire.json_response(wire.error_object(message, status, code=code), status, headers)


def _preflight(headers: Headers) -> Response:
    allowed = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.get("access-control-request-headers", "*"),
        "access-control-allow-private-network": "true",
        "access-control-max-age": "600",
    }
    return Response(headers=allowed)
