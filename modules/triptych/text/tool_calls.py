"""A call's id, and its arguments as a template is given them."""

import json
import secrets
from typing import Any

from triptych.types import ToolCall

MOST_DEPTH = 64  # of arguments, which templates and our parser walk by recursion


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Templates take only an object. A client may send back anything, such as a call that was cut short."""
    try:
        arguments = json.loads(call.arguments or "{}")
        if _depth(arguments) > MOST_DEPTH:
            arguments = call.arguments
    except (ValueError, RecursionError):
        arguments = call.arguments
    return arguments if isinstance(arguments, dict) else {} if arguments is None else {"arguments": arguments}


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)
