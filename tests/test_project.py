"""The public surface, the packaging, and the docs' examples."""

import re
import shlex
import subprocess
import sys
import tomllib

import pytest
import yaml

import triptych
from tests.support.apps import ROOT
from tests.support.files import encoded, plain
from triptych.cli.flags import parse_settings
from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.library import functions
from triptych.settings import Settings
from triptych.ui.conversation import read_conversation
from triptych.ui.page import build_page
from triptych.ui.uploads import Files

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


def examples(language, *pages):
    return [each for page in pages for each in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.fixture
def example_files(say, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photo.jpg").write_bytes(plain("red"))
    (tmp_path / "memo.m4a").write_bytes(encoded(say("Good morning to you."), "ipod", "aac", 44100))


@pytest.mark.parametrize("page", [page for page in DOCS if "```python" in page.read_text()], ids=lambda page: page.name)
def test_the_docs_python_examples_run(app, page, example_files, monkeypatch):
    monkeypatch.setattr(functions, "_shared", app.generation)
    names = {}
    for example in examples("python", page):
        exec(example.replace("http://127.0.0.1:7860", app.url), names)
    assert len(names) > 1


def test_the_docs_commands_and_files_work(app, example_files, tmp_path, monkeypatch):
    """The commands that start the app name other people's models and hosts, so they go as far as building its page."""
    commands = "".join(examples("sh", *DOCS)).replace("\\\n", "").splitlines()
    starts = [shlex.split(each.partition("python app.py")[2], comments=True) for each in commands if "app.py" in each]
    [config], [conversation] = examples("toml", *DOCS), examples("json", *DOCS)
    (tmp_path / "models.toml").write_text(config)
    monkeypatch.setenv("LARGE_KEY", "a-key")
    assert len(starts) > 4
    for flags in (*starts, ["--config", "models.toml"]):
        generation = Generation(parse_settings(flags))
        build_page(generation, Files(generation))
    assert generation.catalog.roles["chat_model"].name == "small"
    assert [turn.text for turn in read_conversation(conversation, generation.settings).turns] == ["Hello", "Hi."]
    [curl] = [each.replace("http://127.0.0.1:7860", app.url) for each in commands if each.startswith("curl")]
    assert "morning" in subprocess.check_output(shlex.split(curl), text=True)


def test_the_docs_links_lead_somewhere():
    for page in DOCS:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
