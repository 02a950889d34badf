"""OpenAI's shapes that several routes share."""

from dataclasses import asdict
from typing import Any, Literal

from triptych.errors import TriptychError
from triptych.types import Stats, TokenLogprob, Usage
from triptych.web import wire

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
SoundFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
DONE = b"data: [DONE]\n\n"


def error_body(error: TriptychError) -> dict[str, Any]:
    kind = ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def error_event(error: TriptychError) -> bytes:
    return wire.server_event(error_body(error))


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
