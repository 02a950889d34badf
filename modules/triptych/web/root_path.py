"""Serving under a prefix. A proxy may strip it or keep it, so a request gets one spelling before it is judged."""

import re
from collections.abc import Collection
from urllib.parse import quote

from starlette.datastructures import URL, Headers
from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from triptych.errors import InvalidRequestError
from triptych.settings import Settings
from triptych.web.origins import is_own_page


def refuse_ambiguous(prefix: str, routes: Collection[str]) -> None:
    """Under /v1, nobody could tell whether /v1/models had lost its prefix.

    /api is too common a prefix to refuse, and what is left of Ollama's routes without it is no route.
    """
    taken = {route.split("/")[1] for route in routes if not route.startswith("/api/") or route == prefix}
    if prefix and (first := prefix.split("/")[1]) in taken:
        raise InvalidRequestError(
            f"--root-path cannot begin with /{first}, as some of the app's own routes do. Choose another, such as /ai."
        )


def with_prefix(scope: Scope, prefix: str, routes: Collection[str]) -> Scope:
    """As ASGI has it: `path` begins with `root_path`. The server may have a prefix of its own, as Ray's can."""
    path, servers = scope["path"], scope.get("root_path", "").rstrip("/")
    root = prefix or servers
    if not root:
        return scope
    kept = next(each for each in (root, servers, "") if not each or f"{path}/".startswith(f"{each}/"))
    path = root + (path if path in routes else path.removeprefix(kept))
    return {**scope, "root_path": root, "path": path, "raw_path": quote(path).encode()}


def route_of(scope: Scope) -> str:
    """The path that a router will see."""
    return scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))


def to_front_page(scope: Scope) -> Response:
    """The page's links are relative, so its address must end in a slash."""
    return RedirectResponse(URL(path=f"{scope['root_path']}/", query=scope["query_string"].decode("latin-1")))


def without_own_host(location: str, scope: Scope) -> str:
    """A redirect's target. The Host header may be the proxy's name for us, which the client cannot reach."""
    host = re.escape(Headers(scope=scope).get("host", ""))
    return re.sub(rf"^https?://{host}(?={re.escape(scope['root_path'])})", "", location)


def public_url(scope: Scope, settings: Settings) -> str | None:
    """The app's URL as the caller knows it, whatever a proxy did to the Host header. None if only that can tell."""
    headers = Headers(scope=scope)
    if settings.prefix:
        if "text/html" in headers.get("accept", ""):  # the page is being opened, and names no origin yet
            return settings.prefix
        origin = re.match(r"https?://[^/?#]+", headers.get("origin") or headers.get("referer", ""))
        if origin and is_own_page(origin[0], headers, settings):
            return origin[0] + settings.prefix
    return settings.root_path if settings.root_path != settings.prefix else None
