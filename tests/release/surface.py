"""Reads the public surface of whichever Triptych is imported.

At a release, `python -m tests.release.surface > tests/release/VERSION/surface.json` records it.
"""

import inspect
import json
import sys
from contextlib import redirect_stdout
from dataclasses import fields, is_dataclass
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import triptych
from tests.support.apps import launched, user
from triptych.settings import Settings

ROUTES_NOT_DESCRIBED = ["GET /v1/models/", "GET /v1/openapi.json", "HEAD /health"]


def parameters(function):
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]


def members(value):
    """Public attributes, with the parameters of those that are methods."""
    names = {*dir(value), *(each.name for each in fields(value))} if is_dataclass(value) else dir(value)
    protocols = ("__iter__", "__aiter__", "__enter__", "__exit__", "_repr_html_", "_ipython_display_")
    found = {name: getattr(type(value), name, None) for name in sorted(names) if name[0] != "_" or name in protocols}
    return {name: parameters(each) if inspect.isfunction(each) else None for name, each in found.items()}


def python_surface(app):
    exported = {name: getattr(triptych, name) for name in dir(triptych)}
    errors = {name: each for name, each in exported.items() if name.endswith("Error")}
    tools = [{"type": "function", "function": {"name": "wave", "strict": True}}]
    model = app.generation.settings.chat_model
    reply = triptych.chat(user("Hi"), model=model, max_tokens=2, logprobs=True)
    called = triptych.chat("Hi", model=model, tools=tools, tool_choice="required", temperature=0)
    speech = triptych.speak("Good morning to you.")
    transcript = triptych.transcribe(speech, word_times=True)
    results = {
        "Reply": reply,
        "Reply.choices": reply.choices[0],
        "Reply.logprobs": reply.logprobs[0],
        "Reply.tool_calls": called.tool_calls[0],
        "Reply.usage": reply.usage,
        "Reply.stats": reply.stats,
        "Speech": speech,
        "Transcript": transcript,
        "Transcript.segments": transcript.segments[0],
        "Transcript.words": transcript.words[0],
        "launch": app.server,
    }
    return {
        "names": sorted(exported),
        "functions": {name: parameters(each) for name, each in exported.items() if inspect.isfunction(each)},
        "results": {name: members(each) for name, each in results.items()},
        "errors": {
            name: {
                "bases": [base.__name__ for base in each.__mro__[1:] if base in (*errors.values(), ValueError)],
                **{attribute: getattr(each("why"), attribute) for attribute in ("status", "code", "param")},
            }
            for name, each in errors.items()
        },
    }


def settings_surface():
    def choices(annotation):
        literals = [each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal]
        return [choice for each in literals for choice in get_args(each)]

    defaults = to_jsonable_python(BaseModel.model_dump(Settings()))
    return {
        name: {"default": defaults[name], "choices": choices(field.annotation)}
        for name, field in Settings.model_fields.items()
    }


def routes(app):
    described = app.http.get("/v1/openapi.json").json()["paths"]
    listed = [f"{method.upper()} {path}" for path, methods in described.items() for method in methods]
    return sorted(listed + ROUTES_NOT_DESCRIBED)


def endpoints(app):
    return {
        name: {
            "parameters": [
                {
                    "name": each["parameter_name"],
                    "kind": "POSITIONAL_OR_KEYWORD",
                    "default": repr(each["parameter_default"]) if each["parameter_has_default"] else None,
                    "component": each["component"],
                }
                for each in endpoint["parameters"]
            ],
            "returns": [each["component"] for each in endpoint["returns"]],
        }
        for name, endpoint in app.http.get("/gradio_api/info").json()["named_endpoints"].items()
    }


if __name__ == "__main__":
    with redirect_stdout(sys.stderr), launched(fastchat_worker=True) as app:
        surface = {"settings": settings_surface(), "routes": routes(app), "endpoints": endpoints(app)}
        surface |= python_surface(app)
    print(json.dumps(surface, indent=1))
