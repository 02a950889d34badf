"""Which sites' pages may use this server. A browser applies no CORS to a socket, so refusals are made here."""

import re

from starlette.datastructures import Headers
from starlette.responses import Response

from triptych.settings import Settings, is_loopback

MISNAMED = (
    "This server is for its own machine: open it as localhost. "
    "To reach it under another name, start it with --api-key or --host 0.0.0.0."
)
UNINVITED = (
    "Pages of {origin} may not use this server. Allow them with --enable-cors. "
    "If that is a proxy in front of it, have the proxy pass on the Host header, port included."
)


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._listed = {origin.rstrip("/").lower() for origin in settings.enable_cors}

    def is_invited(self, headers: Headers) -> bool:
        return "origin" in headers and not self._listed.isdisjoint((headers["origin"].lower(), "*"))

    def objection(self, headers: Headers) -> str | None:
        """Why this request may not be made, if it may not."""
        if self.is_invited(headers):
            return None
        if self._is_misnamed(headers):
            return MISNAMED
        origin = headers.get("origin")
        if origin and not is_own_page(origin, headers, self._settings):
            return UNINVITED.format(origin=origin[:200])
        return None

    def cors_headers(self, headers: Headers) -> dict[str, str]:
        if not self.is_invited(headers):
            return {}
        # Gradio's JavaScript client needs credentials, but "all sites" must not mean that any may use a login.
        with_login = headers["origin"].lower() in self._listed or not self._settings.api_key
        return {
            "access-control-allow-origin": headers["origin"],
            "access-control-expose-headers": "x-request-id, retry-after",
            "access-control-allow-credentials": "true" if with_login else "false",
        }

    def _is_misnamed(self, headers: Headers) -> bool:
        """Another site can point its own name at 127.0.0.1, and its page then counts as the same origin."""
        from_browser = "origin" in headers or headers.get("user-agent", "").startswith("Mozilla/")
        if not from_browser or self._settings.public or self._settings.api_key:
            return False
        return not is_loopback(re.sub(r":\d+$", "", headers.get("host", "")))


def is_own_page(origin: str, headers: Headers, settings: Settings) -> bool:
    if origin + settings.prefix == settings.root_path:
        return True
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return headers.get("sec-fetch-site") == "same-origin" or origin.partition("://")[2] in hosts


def preflight(headers: Headers) -> Response:
    allowed = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.get("access-control-request-headers", "*"),
        "access-control-allow-private-network": "true",
        "access-control-max-age": "600",
    }
    return Response(headers=allowed)
