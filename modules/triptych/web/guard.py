"""What every HTTP request passes first: its id, the key, and whether another site's page may make it."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triptych.settings import Settings, is_loopback
from triptych.web import wire
from triptych.web.app import Api
from triptych.web.deadlines import serve_in_time

REQUEST_ID = re.compile(r"[ -~]{1,200}")
# Whatever text reaches the page, the browser then fetches nothing from elsewhere and sends no form there.
PAGE_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'self' 'unsafe-inline' blob:; form-action 'self'; object-src 'none'"
)


SHARE_ASSETS = "https://gradio.s3-us-west-2.amazonaws.com"  # Gradio keeps its own scripts out of the tunnel
MISNAMED = (
    "This server is for its own machine: open it as localhost. "
    "To reach it under another name, start it with --api-key or --host 0.0.0.0."
)


def is_key(given: str, settings: Settings) -> bool:
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    return hmac.compare_digest(given.encode(errors="replace"), key.encode())


class Guard:
    """Stands outside Gradio's own layers, whose CORS would let any site in."""

    def __init__(self, settings: Settings, api: Api, page: ASGIApp | None = None) -> None:
        self._settings = settings
        self._api = api
        self._page = page or api
        self._policy = PAGE_POLICY.replace("blob:;", f"blob: {SHARE_ASSETS};") if settings.share else PAGE_POLICY
        self._origins = {origin.rstrip("/").lower() for origin in settings.enable_cors}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._page(scope, receive, send)
        headers, for_api = Headers(scope=scope), self._api.serves(scope["path"])
        origin, given_id = headers.get("origin"), headers.get("x-request-id", "")
        named = (origin or "").lower() in self._origins
        invited = origin is not None and (named or "*" in self._origins)
        added = {"x-request-id": given_id if REQUEST_ID.fullmatch(given_id) else wire.new_id("req_")}
        added["x-content-type-options"] = "nosniff"
        if origin and invited:
            added |= {
                "access-control-allow-origin": origin,
                "access-control-expose-headers": "x-request-id, retry-after",
                # Gradio's JavaScript client needs this, but "all sites" must not mean that any may use a login.
                "access-control-allow-credentials": "true" if named or not self._settings.api_key else "false",
            }

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                outgoing = MutableHeaders(scope=message)
                outgoing.update(added)
                outgoing.add_vary_header("Origin")
                if outgoing.get("content-type", "").startswith("text/html"):
                    outgoing.setdefault("content-security-policy", self._policy)
            await send(message)

        protocol = self._api.protocol_of(scope["path"])
        app: ASGIApp = self._api if for_api else self._page
        if not invited and self._is_misnamed(headers):
            app = protocol.refusal(403, MISNAMED)
        elif origin and not invited and not _is_own_page(origin, headers):
            app = protocol.refusal(
                403, f"Pages of {origin[:200]} may not use this server. Allow them with --enable-cors."
            )
        elif invited and scope["method"] == "OPTIONS":
            app = _preflight(headers)
        elif for_api and scope["path"] != "/health" and not self._has_key(headers):
            message = "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY'."
            app = protocol.refusal(401, message, "invalid_api_key", {"WWW-Authenticate": "Bearer"})
        await serve_in_time(app, protocol, scope, receive, send_with_headers)

    def _is_misnamed(self, headers: Headers) -> bool:
        """Another site can point its own name at 127.0.0.1, and its page then counts as the same origin."""
        from_browser = "origin" in headers or headers.get("user-agent", "").startswith("Mozilla/")
        if not from_browser or self._settings.public or self._settings.api_key:
            return False
        return not is_loopback(re.sub(r":\d+$", "", headers.get("host", "")))

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return not self._settings.api_key or (scheme.lower() == "bearer" and is_key(token.strip(), self._settings))


def _is_own_page(origin: str, headers: Headers) -> bool:
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return headers.get("sec-fetch-site") == "same-origin" or origin.partition("://")[2] in hosts


def _preflight(headers: Headers) -> Response:
    allowed = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.get("access-control-request-headers", "*"),
        "access-control-allow-private-network": "true",
        "access-control-max-age": "600",
    }
    return Response(headers=allowed)
