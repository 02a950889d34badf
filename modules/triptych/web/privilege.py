"""Who may do what. Models are loaded and unloaded by the owner, whoever has the key, or with no key, a local caller."""

import os
import re

from starlette.requests import HTTPConnection

from triptych.errors import ForbiddenError
from triptych.settings import Settings, is_loopback
from triptych.web.origins import is_own_page

# A proxy on this machine connects from loopback too, whoever its caller is.
SIGNS_OF_A_PROXY = re.compile(r"forwarded|via|x-forwarded-.*|x-real-ip|.*-(client|connecting)-ip")
REFUSAL = (
    "Only a caller on this machine, with no proxy or other site's page in between, may load and unload models. "
    "To do it from elsewhere, send the owner's token as the key."
)


def is_operator(request: HTTPConnection, settings: Settings) -> bool:
    """For a request that has passed the guard, and so has the key if there is one."""
    if settings.api_key or request.scope.get("is_owner"):
        return True
    return is_on_this_machine(request, settings)


def is_on_this_machine(request: HTTPConnection, settings: Settings) -> bool:
    headers = request.headers
    if settings.share or os.getenv("SPACE_ID") or any(map(SIGNS_OF_A_PROXY.fullmatch, headers)):
        return False
    if request.scope.get("http_version") == "1.0":  # how a bare proxy_pass of nginx's gives itself away
        return False
    if "origin" in headers and not is_own_page(headers["origin"], headers, settings):
        return False
    host = re.sub(r":\d+$", "", headers.get("host", ""))
    return bool(request.client and is_loopback(request.client.host)) and (is_loopback(host) or host == "0.0.0.0")


def require_operator(request: HTTPConnection, settings: Settings) -> None:
    if not is_operator(request, settings):
        raise ForbiddenError(REFUSAL)


def require_owner(request: HTTPConnection) -> None:
    """By the token in a header. Never by a cookie or an address, which another site's page could borrow."""
    if not request.scope.get("is_owner"):
        raise ForbiddenError("This is the owner's alone. Open the link that the app printed when it started.")
