"""The API key and the owner's token."""

import hmac
import re
import secrets
from itertools import pairwise
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response

from triptych.errors import InvalidRequestError
from triptych.settings import Settings, is_loopback
from triptych.web.guesses import Guesses
from triptych.web.protocol import WireProtocol

KEY_SUBPROTOCOL = "openai-insecure-api-key."
# Where the page's script sends its browser's secret. A cookie would go to every other port of the host too.
BROWSER = "x-triptych-browser"
SHORTEST_PUBLIC_KEY = 12
COMMON_WORDS = re.compile(r"pass(w[o0]rd)?|secret|change.?me|letmein|welcome|admin|triptych|qwert\w*|asdf\w*", re.I)


class Keys:
    def __init__(self, settings: Settings, *owner_tokens: str) -> None:
        """The first of `owner_tokens` is the one that links carry."""
        self._key = settings.api_key.get_secret_value() if settings.api_key else ""
        self._owner_tokens, self._invitation = owner_tokens, ""
        self.guesses = Guesses()

    def is_key(self, given: str) -> bool:
        return any(_same(given, each) for each in (self._key, *self._owner_tokens))

    def is_authorized(self, headers: Headers) -> bool:
        return not self._key or any(map(self.is_key, offered_keys(headers)))

    def is_owner(self, headers: Headers) -> bool:
        given = (*offered_keys(headers), browser_secret(headers))
        return any(_same(each, token) for each in given for token in self._owner_tokens)

    async def admits(self, headers: Headers, address: str) -> bool:
        """`is_authorized`, as slowly as the wrong guesses from this address call for."""
        is_right = self.is_authorized(headers)
        if self._key and offered_keys(headers):
            await self.guesses.judge(address, is_right)
        return is_right

    def invite(self) -> str:
        """A token that works once, for a browser's command line, which other users of the machine can read."""
        self._invitation = secrets.token_urlsafe(24)
        return self._invitation

    def redeem(self, invitation: str) -> str | None:
        """The owner's token."""
        if not _same(invitation, self._invitation):
            return None
        self._invitation = ""
        return self._owner_tokens[0]


def offered_keys(headers: Headers) -> list[str]:
    """Any header will do: a client or a proxy may fill another with a key of its own."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token if scheme.lower() == "bearer" else ""
    given = (bearer, headers.get("x-api-key", ""), _as_subprotocol(headers, KEY_SUBPROTOCOL))
    return [each.strip() for each in given if each.strip()]


def browser_secret(headers: Headers) -> str:
    """The owner's token, or a random one that a visitor's browser made."""
    return headers.get(BROWSER) or _as_subprotocol(headers, f"{BROWSER}.")


def refuse_guessable_key(settings: Settings) -> None:
    is_public = settings.public or not is_loopback(urlsplit(settings.root_path).hostname or "localhost")
    if not (settings.api_key and is_public):
        return
    key = settings.api_key.get_secret_value()
    rest = COMMON_WORDS.sub("?", key)
    surprises = 1 + sum(abs(ord(second) - ord(first)) > 1 for first, second in pairwise(rest))  # "aaa", "123": one
    if len(key) < SHORTEST_PUBLIC_KEY or surprises < 7 or len(set(key)) < 6:
        raise InvalidRequestError(
            f"--api-key is easy to guess, and others can reach this app. Use {SHORTEST_PUBLIC_KEY} or more random "
            'characters, as from: python -c "import secrets; print(secrets.token_hex(16))"'
        )


def challenge(protocol: WireProtocol) -> Response:
    message = "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
    return protocol.refusal(401, message, "invalid_api_key", {"WWW-Authenticate": "Bearer"})


def _same(given: str, secret: str) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _as_subprotocol(headers: Headers, prefix: str) -> str:
    """A browser can set no header of its own on a socket."""
    offered = (each.strip() for each in ",".join(headers.getlist("sec-websocket-protocol")).split(","))
    return next((each.removeprefix(prefix) for each in offered if each.startswith(prefix)), "")
