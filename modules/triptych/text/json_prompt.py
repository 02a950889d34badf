"""Tells a model that its answer is JSON.

Held to a grammar that it knows nothing of, it writes `{}`, or its prose inside a key that it never closes.
"""

import json
import re
from dataclasses import replace

from triptych.types import ChatRequest

ANY_JSON = "Answer in JSON."
BY_SCHEMA = "Answer in JSON that follows this schema: {}"
LONGEST_SCHEMA = 4000  # characters; or half as many as the context has tokens
SHORT_QUESTION = 1000  # characters
SCALARS = ("string", "number", "integer", "boolean")  # told of one, a small model tries to write an object


def asking_for_json(request: ChatRequest, context_length: int) -> ChatRequest:
    """In the last question, so that all before it is still found in the cache. Never for a model that may be tuned."""
    schema, messages = request.schema, list(request.messages)
    if schema is None or schema.get("type") in SCALARS or request.tuned is not False or request.tool_use.tools:
        return request
    questions = [at for at, each in enumerate(messages) if each.role == "user"]
    if not questions or messages[-1].role == "raw" or _asks_for_it(request):
        return request
    text = json.dumps(schema, ensure_ascii=False)
    is_worth_telling = schema != {"type": "object"} and len(text) <= min(LONGEST_SCHEMA, context_length // 2)
    told, question = BY_SCHEMA.format(text) if is_worth_telling else ANY_JSON, messages[questions[-1]]
    # Rows of a batch share what comes first, but a long text or a picture costs more to read again than this does.
    comes_first = len(question.text) <= SHORT_QUESTION and all(isinstance(part, str) for part in question.parts)
    parts = (told, "", *question.parts) if comes_first else (*question.parts, "", told)
    messages[questions[-1]] = replace(question, parts=parts)
    return replace(request, messages=tuple(messages))


def _asks_for_it(request: ChatRequest) -> bool:
    """Whether the system prompt and the last question speak of JSON, and name all its keys."""
    asking = [each for each in request.messages if each.role in ("system", "user")]
    text = "\n".join(each.text for each in asking if each.role == "system" or each is asking[-1])
    keys = (request.schema or {}).get("properties")
    words = ["json", *(keys if isinstance(keys, dict) else ())]
    return all(re.search(rf"(?<![\w.]){re.escape(word)}(?!\w)", text, re.IGNORECASE) for word in words)
