"""A program written against a release keeps working. Each folder here holds what that release offered and stored.

Never edit those files: a failure here is a broken promise.
"""

import json
import re
from pathlib import Path

import pytest

from tests.release import surface
from tests.support.apps import launched
from triptych.cli.flags import parse_settings
from triptych.settings import read_settings

RECORDS = sorted(Path(__file__).parent.glob("*/surface.json"))
# A value for each setting that has neither choices nor a number as its default.
VALUES = {
    "host": "0.0.0.0",
    "port": "8123",
    "enable_cors": "https://a.test",
    "device": "cpu",
    "tabs": "audio",
    "remote_url": "http://a.test/v1",
    **dict.fromkeys(("default_seed", "model_timeout", "memory_budget_gb", "cache_gb", "prefix_cache_gb"), "3"),
    "context_length": "512",
}
COMPANIONS = {"quantization": "bnb-4bit", "fastchat_controller": "http://a.test"}  # that others need


@pytest.fixture(scope="module", params=RECORDS, ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


@pytest.fixture(scope="module")
def python(app):
    return surface.python_surface(app)


def assert_takes_the_same_calls(now, then, what):
    def by_position(parameters):
        return [each for each in parameters if each["kind"].startswith("POSITIONAL")]

    assert by_position(now)[: len(by_position(then))] == by_position(then), what
    assert [each for each in then if each not in now] == [], what
    added = [each for each in now if each not in then and not each["kind"].startswith("VAR")]
    assert [each for each in added if each["default"] is None] == [], what


def test_names_and_signatures(released, python):
    assert set(released["names"]) <= set(python["names"])
    for name, parameters in released["functions"].items():
        assert_takes_the_same_calls(python["functions"][name], parameters, name)


def test_what_the_functions_return(released, python):
    for result, members in released["results"].items():
        assert members.keys() - python["results"][result].keys() == set(), result
        for name, parameters in members.items():
            now = python["results"][result][name]
            assert (now is None) == (parameters is None), f"{result}.{name}"
            assert_takes_the_same_calls(now or [], parameters or [], f"{result}.{name}")


def test_errors(released, python):
    assert {name: python["errors"].get(name) for name in released["errors"]} == released["errors"]


def test_each_setting_is_still_a_flag_a_variable_and_a_keyword(released, monkeypatch):
    for name, value in COMPANIONS.items():
        monkeypatch.setenv(f"TRIPTYCH_{name.upper()}", value)
    for name, then in released["settings"].items():
        default, flag = then["default"], f"--{name.replace('_', '-')}"
        other = default + 1 if type(default) in (int, float) else "a-word"
        for value in [True] if default is False else then["choices"] or [VALUES.get(name, other)]:
            by_keyword = getattr(read_settings(**{name: value}), name)
            assert by_keyword != default or value == default, name
            assert getattr(parse_settings([flag] if value is True else [flag, str(value)]), name) == by_keyword
            with monkeypatch.context() as patch:
                patch.setenv(f"TRIPTYCH_{name.upper()}", str(value))
                assert getattr(parse_settings([]), name) == by_keyword


def test_defaults(released):
    now = surface.settings_surface()
    assert {name: now[name]["default"] for name in released["settings"]} == {
        name: then["default"] for name, then in released["settings"].items()
    }


def test_routes(released):
    with launched(fastchat_worker=True, tabs="chat") as app:
        assert set(released["routes"]) <= set(surface.routes(app))
        for method, path in map(str.split, released["routes"]):
            reply = app.http.request(method, re.sub(r"\{.*\}", "default", path))
            # A route that is gone gives 405, or a 404 with no code.
            assert reply.status_code in (200, 400) or reply.json()["error"]["code"] == "response_not_found", path


def test_gradio_endpoints(released, app):
    now = surface.endpoints(app)
    for name, then in released["endpoints"].items():
        assert_takes_the_same_calls(now[name]["parameters"], then["parameters"], name)
        assert now[name]["returns"] == then["returns"]
