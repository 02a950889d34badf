"""Tells a model that its answer is JSON.

Held to a grammar that it knows nothing of, it writes `{}`, or its prose inside a key that it never closes.
"""

import json
from dataclasses import replace

from triptych.text import reshaping
from triptych.types import ChatRequest

ANY_JSON = "Answer in JSON."
BY_SCHEMA = "Answer in JSON that follows this schema: {}"
LONGEST_SCHEMA = 4000  # characters; or half as many as the context has tokens
SCALARS = ("string", "number", "integer", "boolean")  # told of one, a small model tries to write an object


def asking_for_json(request: ChatRequest, context_length: int) -> ChatRequest:
    """Unless the chat speaks of JSON itself, or the model was tuned. It comes early, in a prefix that rows share."""
    schema, messages = request.schema, request.messages
    if schema is None or schema.get("type") in SCALARS or request.tuned or request.tool_use.tools:
        return request
    if messages[-1].role == "raw" or any("json" in each.text.lower() for each in messages if each.role != "assistant"):
        return request
    text = json.dumps(schema, ensure_ascii=False)
    is_worth_telling = schema != {"type": "object"} and len(text) <= min(LONGEST_SCHEMA, context_length // 2)
    told = BY_SCHEMA.format(text) if is_worth_telling else ANY_JSON
    return replace(request, messages=tuple(reshaping.with_instructions(list(messages), told, make_system=False)))
