"""The --config file, in the forms in which people save it."""

import re

import pytest

from triptych.errors import InvalidRequestError
from triptych.serving.config_file import read_config


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "models.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "models.toml", remote_code=False)

    return read


@pytest.mark.parametrize("name", ["qwen2.5", "qwen2.5-0.5b", "llama-3.1-8b.v2", '"qwen2.5"', '"Qwen/Qwen2.5-0.5B"'])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_a_name_may_have_dots(read, name, encoding, end):
    lines = [f"[models.{name}]", "source = 'a/b'", "stop = ['é']", f"[models.{name}.defaults]", "seed = 1"]
    [entry] = read(end.join(lines), encoding).values()
    assert (entry.name, entry.source.name, entry.stop, entry.defaults) == (name.strip('"'), "a/b", ("é",), {"seed": 1})


def test_names_that_begin_alike_are_separate_models(read):
    entries = read("[models.qwen2]\nsource = 'a/b'\n[models.qwen2.5]\nsource = 'c/d'\n[models.qwen2.7]")
    assert {name: entry.source.name for name, entry in entries.items()} == {
        "qwen2": "a/b",
        "qwen2.5": "c/d",
        "qwen2.7": "qwen2.7",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.Qwen/Qwen2.5-0.5B]", '[models."Qwen/Qwen2.5-0.5B"]'),
        ("[models.qwen2.5:7b]\n", '[models."qwen2.5:7b"]'),
        ('[models.a]\nsource = "C:\\Users\\me"', "single quotes"),
        ("[models.a]\nsource = \u201ca/b\u201d", "straight"),
        ("models:\n  a: {}", "as TOML"),
        ("[model.a]", "It has 'model'"),
        ("[[models]]\nsource = 'a/b'", "[models.NAME]"),
        ("[models]\na = 'a/b'", "must be a table"),
        ("[models.a.default]\nstop = ['x']", "Did you mean 'defaults'"),
        ("[models.qwen2.5]\ntemperature = 1", "'temperature' is unknown. Keys: source"),
        ("[models.a]\nstop = 'x'", "'stop' is wrong. Input should be a valid list"),
        ("[models.a]\nstop = ['']", "'stop' is wrong"),
        ("[models.a]\nkind = 'chat'", "'language'"),
        ("[models.a]\nurl = 'example.org'", "http://"),
        ("[models.a]\napi_key_env = 'NO_SUCH_VARIABLE'", "is not set"),
        ("[models.a]\nquantization = 'int3'", "'quantization' is wrong. Input should be 'auto', 'none', 'int8'"),
        ("[models.a]\ndtype = 'half'", "'float16'"),
        ("[models.a]\ncontext_length = 1", "'context_length' is wrong"),
        ("[models.a]\ncontext_length = '4k'", "'context_length' is wrong"),
        ("[models.a]\nurl = 'http://127.0.0.1/v1'\ndtype = 'float32'", "'dtype' cannot apply to a remote model"),
        ("[models.a]\nkind = 'transcription'\nquantization = 'int8'", "'quantization' cannot apply"),
        ("[models.a]\nkind = 'embedding'\ncontext_length = 99", "'context_length' cannot apply"),
        ("[models.a]\nkind = 'speech'\ndtype = 'float32'", "'dtype' cannot apply"),
        ('[models.a.1]\n[models."a.1"]', "twice"),
    ],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(InvalidRequestError, match=re.escape(cause)):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(read, encoding):
    assert read("[models.a]\nchat_template = 'Café {{ x }}'", encoding)["a"].chat_template == "Café {{ x }}"


def test_a_key_that_can_do_nothing_is_warned_of(read, caplog):
    assert read("[models.a]\nkind = 'embedding'\nchat_template = '{{ x }}'")["a"].chat_template is None
    assert "'chat_template' does nothing" in caplog.text
    assert read("[models.a]\nquantization = 'int8'\ndtype = 'float32'")["a"].load_settings["quantization"] == "int8"
    assert "'dtype' does nothing" in caplog.text
