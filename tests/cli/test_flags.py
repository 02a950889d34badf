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


def test_a_misspelt_setting_is_pointed_out(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        parse_settings(["--api_key=secret"])
    assert capsys.readouterr().err.endswith("--api_key is not an option. Did you mean --api-key?\n")
    with pytest.raises(InvalidRequestError, match="no quantisation, but quantization"):
        triptych.launch(quantisation="int8")
    monkeypatch.setenv("TRIPTYCH_APIKEY", "secret")
    monkeypatch.setenv("TRIPTYCH_REMOTE_API_KEY", "secret")
    with pytest.warns(UserWarning, match="Did you mean TRIPTYCH_API_KEY") as told:
        parse_settings([])
    assert len(told) == 1
