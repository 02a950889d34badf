"""Settings, as flags and variables."""

import pytest

import triptych
from triptych.cli.flags import parse_settings
from triptych.errors import InvalidRequestError


def test_flags_lie_over_variables(monkeypatch):
    variables = {
        "TRIPTYCH_TITLE": "From a variable",
        "TRIPTYCH_TABS": "audio, chat",
        "TRIPTYCH_PORT": "1",
        "GRADIO_SERVER_NAME": "0.0.0.0",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = parse_settings(["--port", "9", "--enable-cors", "--allow-models", "a/*", "b/*,c/d"])
    assert (settings.title, settings.tabs, settings.port, settings.public) == (
        "From a variable",
        ("audio", "chat"),
        9,
        True,
    )
    assert (settings.enable_cors, settings.allow_models) == (("*",), ("a/*", "b/*", "c/d"))
    with pytest.raises(InvalidRequestError, match="tabs"):
        parse_settings(["--tabs", "video"])


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("--device gpu", "--device: must be auto, cpu"),
        ("--enable-cors example.org", "whole origins"),
        ("--api-key=", "not empty"),
        ("--bnb-4bit-quant-type fp4", "needs --quantization bnb-4bit"),
        ("--fastchat-worker-address http://a.test", "needs --fastchat-controller"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(arguments, told):
    with pytest.raises(InvalidRequestError, match=told):
        parse_settings(arguments.split())


def test_texts_stay_as_they_were_typed_and_the_last_value_counts():
    typed = {"title": "none", "description": "- a list", "quantization": "none", "examples": '["a", "b"]'}
    settings = parse_settings(["--title", "First", *(word for name in typed for word in (f"--{name}", typed[name]))])
    assert settings.model_dump(include=set(typed)) == typed


@pytest.mark.parametrize("flag", ["--port", "--description", "--allow-models", "--examples"])
def test_a_flag_with_no_value_does_not_swallow_the_next(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_settings([flag, "--share"])
    assert flag in capsys.readouterr().err


def test_a_misspelt_setting_is_pointed_out(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        parse_settings(["--apikey=secret"])
    assert capsys.readouterr().err.endswith("--apikey is not an option. Did you mean --api-key?\n")
    with pytest.raises(InvalidRequestError, match="no quantisation, but quantization"):
        triptych.launch(quantisation="int8")
    monkeypatch.setenv("TRIPTYCH_APIKEY", "secret")
    monkeypatch.setenv("TRIPTYCH_REMOTE_API_KEY", "secret")
    with pytest.warns(UserWarning, match="Did you mean TRIPTYCH_API_KEY") as told:
        parse_settings([])
    assert len(told) == 1
