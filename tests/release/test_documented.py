"""A program that follows a release's docs keeps working.

documented.json has the names that those docs show, and no defaults. Each release adds its new ones. One is taken out
only with an upgrade step in CHANGELOG.md.
"""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import triptych
from tests.support.apps import ROOT
from triptych.cli.flags import parse_settings
from triptych.settings import as_flag, read_settings

SHOWN = json.loads(Path(__file__).with_name("documented.json").read_text())
# A value for each setting that is no switch and has no choices, where "9" will not do.
VALUES = {"enable_cors": "https://a.test", "device": "cpu", "tabs": "audio"}
COMPANIONS = {"quantization": "bnb-4bit", "fastchat_controller": "http://a.test"}  # that others need


def test_each_setting_is_a_flag_a_variable_and_a_keyword(monkeypatch):
    for name, value in COMPANIONS.items():
        monkeypatch.setenv(f"TRIPTYCH_{name.upper()}", value)
    for name, choices in SHOWN["settings"].items():
        unset = getattr(read_settings(), name)
        for value in [True] if unset is False else choices or [VALUES.get(name, "9")]:
            by_keyword = getattr(read_settings(**{name: value}), name)
            assert by_keyword != unset or value == unset, name
            assert getattr(parse_settings([as_flag(name), *[value] * (value is not True)]), name) == by_keyword
            with monkeypatch.context() as patch:
                patch.setenv(f"TRIPTYCH_{name.upper()}", str(value))
                assert getattr(parse_settings([]), name) == by_keyword


def test_commands():
    listed = subprocess.check_output([sys.executable, "app.py", "--help"], cwd=ROOT, text=True)
    assert [name for name in SHOWN["commands"] if not re.search(rf"^\W*{name}\s", listed, re.MULTILINE)] == []


@pytest.mark.parametrize("route", SHOWN["routes"])
def test_routes(app, route):
    method, path = route.split()
    reply = app.http.request(method, re.sub(r"\{.*\}", "default", path))
    # A route that is gone gives 405, or a 404 with no code.
    assert reply.status_code in (200, 400) or reply.json()["error"]["code"] == "response_not_found"


def test_functions():
    for name, parameters in SHOWN["functions"].items():
        assert set(parameters) <= inspect.signature(getattr(triptych, name)).parameters.keys(), name


def test_what_they_return(app, library):
    tools = [{"type": "function", "function": {"name": "wave", "strict": True}}]
    reply = triptych.chat("Hi", max_tokens=2, logprobs=True)
    speech = triptych.speak("Good morning to you.")
    transcript = triptych.transcribe(speech, word_times=True)
    results = {
        "Reply": reply,
        "Reply.choices": reply.choices[0],
        "Reply.logprobs": reply.logprobs[0],
        "Reply.tool_calls": triptych.chat("Hi", tools=tools, tool_choice="required", temperature=0).tool_calls[0],
        "Reply.usage": reply.usage,
        "Reply.stats": reply.stats,
        "Speech": speech,
        "Transcript": transcript,
        "Transcript.segments": transcript.segments[0],
        "Transcript.words": transcript.words[0],
        "launch": app.server,
    }
    for name, attributes in SHOWN["results"].items():
        assert set(attributes) <= set(dir(results[name])), name


def test_errors():
    for name, bases in SHOWN["errors"].items():
        error = getattr(triptych, name)("why")
        assert set(bases) <= {base.__name__ for base in type(error).__mro__}
        assert {"status", "code", "param"} <= set(dir(error))


def test_gradio_endpoints(app):
    now = app.http.get("/gradio_api/info").json()["named_endpoints"]
    for name, shown in SHOWN["endpoints"].items():
        parameters = now[name]["parameters"]
        assert [each["parameter_name"] for each in parameters[: len(shown)]] == shown
        assert all(each["parameter_has_default"] for each in parameters[1:])
