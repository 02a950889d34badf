"""The public surface, the packaging, and the docs' examples."""

import re
import subprocess
import sys
import tomllib

import pytest
import yaml

import triptych
from tests.support.apps import ROOT
from triptych.cli import parse_settings
from triptych.errors import InvalidRequestError
from triptych.settings import Settings

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_requirements_equal_the_dependencies_with_the_voice():
    required = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert sorted(required) == sorted(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["voice"])
    assert PROJECT["version"] == triptych.__version__


def test_the_space_header_fits_the_requirements():
    header = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    assert (header["sdk"], header["app_file"], header["python_version"][:4]) == ("gradio", "app.py", "3.12")
    assert f"gradio>={header['sdk_version'].rpartition('.')[0]}," in (ROOT / "requirements.txt").read_text()


def test_the_exports():
    functions = {"chat", "complete", "embed", "launch", "speak", "transcribe", "unload"}
    errors = {
        f"{name}Error"
        for name in (
            "Triptych",
            "InvalidRequest",
            "ContextLength",
            "ModelNotFound",
            "ModelLoad",
            "Generation",
            "Busy",
            "Upstream",
        )
    }
    assert set(dir(triptych)) == functions | errors | {"Reply", "Speech", "Transcript"}
    assert all(callable(getattr(triptych, name)) for name in dir(triptych))


def test_importing_brings_in_nothing_heavy():
    code = "import sys, triptych; triptych.chat; print(sorted({'torch', 'gradio', 'fastapi'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "tests", text=True) == "[]\n"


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


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`--{name.replace('_', '-')}`" not in page] == []


@pytest.mark.parametrize("page", [page for page in DOCS if "```python" in page.read_text()], ids=lambda page: page.name)
def test_the_docs_python_examples_run(app, page, say, tmp_path, monkeypatch):
    from tests.support.files import encoded, plain
    from triptych.library import calls

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(calls, "_shared", app.generation)
    monkeypatch.setattr(triptych, "launch", lambda **_: app.server, raising=False)
    (tmp_path / "photo.jpg").write_bytes(plain("red"))
    (tmp_path / "memo.m4a").write_bytes(encoded(say("Good morning to you."), "ipod", "aac", 44100))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example.replace("http://127.0.0.1:7860", app.url), names)
    assert len(names) > 1
