"""Errors as the page shows them: with the names of its own boxes, and not of the API's fields."""

import re

from triptych.errors import BusyError, ContextLengthError, GenerationError, TriptychError

BOXES = {
    "max_tokens": "Max tokens",
    "seed": "Seed",
    "temperature": "Temperature",
    "top_p": "Top p",
    "tools": "The Tools box",
    "response_format": "The JSON Schema",
    "reasoning_effort": "Thinking",
    "input": "The text",
    "messages": "The conversation",
}


def in_plain_words(error: TriptychError) -> str:
    text = str(error)
    if isinstance(error, ContextLengthError):
        return f"That is too long for this model. {text} Shorten it, attach it as a file, or choose another model."
    if isinstance(error, BusyError):
        return text if "GPU" in text else f"The server is busy. {text}"
    if isinstance(error, GenerationError):
        return text.replace("Generation failed:", "The model stopped with a fault:")
    if not (error.param and text.startswith(quoted := f"'{error.param}'")):
        return text
    problem = text.removeprefix(quoted)
    field, number, inner = re.findall(r"^(\w*)(?:\[(\d+)\])?(?:.*\.(\w+))?", error.param)[0]
    if field == "messages" and problem.startswith(": "):  # of a file, which names itself
        return problem[2:]
    if field == "tools" and number:
        return f"Tool {int(number) + 1} in the Tools box{f': its {inner}' * bool(inner)}{problem}"
    if field == "messages" and number:
        return f"Message {int(number) + 1}{problem}"
    return BOXES.get(field, f"The {field.replace('_', ' ')}") + problem
