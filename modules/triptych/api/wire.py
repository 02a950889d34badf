"""OpenAI's shapes that several routes share."""

import json
import secrets
from dataclasses import asdict
from typing import Any

from starlette.responses import Response

from triptych.errors import BusyError, TriptychError
from triptych.types import Stats, TokenLogprob, Usage

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
DONE = b"data: [DONE]\n\n"


def new_id(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(16)}"


def encode(value: Any) -> bytes:
    """As ASCII: some clients break lines at Unicode's separators too."""
    return json.dumps(value, separators=(",", ":")).encode()


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def server_event(value: dict[str, Any], named: bool = False) -> bytes:
    return (f"event: {value['type']}\n".encode() if named else b"") + b"data: " + encode(value) + b"\n\n"


def error_object(message: str, status: int, param: str | None = None, code: str | None = None) -> dict[str, Any]:
    kind = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def refusal(status: int, message: str, code: str | None = None, headers: dict[str, str] | None = None) -> Response:
    return json_response(error_object(message, status, code=code), status, headers)


def error_body(error: TriptychError) -> dict[str, Any]:
    return error_object(str(error), error.status, error.param, error.code)


def error_headers(error: TriptychError) -> dict[str, str] | None:
    return {"Retry-After": error.retry_after} if isinstance(error, BusyError) else None


def error_response(error: TriptychError) -> Response:
    return json_response(error_body(error), error.status, error_headers(error))


def usage_fields(usage: Usage, stats: Stats) -> dict[str, Any]:
    counts = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    return {"usage": counts, "stats": asdict(stats)}


def logprob_entry(token: TokenLogprob, with_top: bool = True) -> dict[str, Any]:
    entry = {"token": token.token, "logprob": token.logprob, "bytes": list(token.bytes)}
    return entry | ({"top_logprobs": [logprob_entry(each, False) for each in token.top]} if with_top else {})
