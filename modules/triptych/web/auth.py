"""The API key."""

import hmac

from starlette.datastructures import Headers
from starlette.responses import Response

from triptych.settings import Settings
from triptych.web.protocol import WireProtocol

KEY_SUBPROTOCOL = "openai-insecure-api-key."


def is_key(given: str, settings: Settings) -> bool:
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    return hmac.compare_digest(given.encode(errors="replace"), key.encode())


def is_authorized(headers: Headers, settings: Settings) -> bool:
    """Any header will do: a client or a proxy may fill another with a key of its own."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""), _as_subprotocol(headers))
    return not settings.api_key or any(is_key(each.strip(), settings) for each in given)


def _as_subprotocol(headers: Headers) -> str:
    """A browser can set no header of its own on a socket."""
    offered = (each.strip() for each in ",".join(headers.getlist("sec-websocket-protocol")).split(","))
    return next((each.removeprefix(KEY_SUBPROTOCOL) for each in offered if each.startswith(KEY_SUBPROTOCOL)), "")


def challenge(protocol: WireProtocol) -> Response:
    message = "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
    return protocol.refusal(401, message, "invalid_api_key", {"WWW-Authenticate": "Bearer"})
