from pathlib import Path

import pytest

from triptych.cli.flags import parse_settings
from triptych.errors import InvalidRequestError
from triptych.settings import read_settings
from triptych.ui.examples import read_examples

BOTH = ("[Draft] A café | a *bar*", "Why?")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*arguments):
    return read_examples(parse_settings(["--examples", *arguments]).examples)


@pytest.mark.parametrize("name", ["a.txt", "a.md", "examples", "my list.prompts", "A.TXT"])
@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r", "utf-8-sig"), ("\r\n", "utf-16")])
def test_any_text_file_has_one_a_line(name, end, encoding):
    Path(name).write_bytes((end.join(BOTH) + end * 2).encode(encoding))
    assert read(name) == BOTH


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "# Examples\n\n- [Draft] A café | a *bar*\n- Why?\n"),
        ("a.md", "Examples\r===\r<!-- ours -->\r\r1. [Draft] A café |\r   a *bar*\r\r---\r2) Why?"),
        ("a.json", '[\r"[Draft] A café | a *bar*",\r"Why?"]'),
        ("a.txt", '["[Draft] A café | a *bar*", "Why?"]'),
    ],
)
def test_markdown_and_json(name, text):
    Path(name).write_bytes(text.encode())
    assert read(name) == BOTH


def test_several_files():
    for name, text in zip("ab", BOTH, strict=True):
        Path(name).write_text(text, "utf-8")
    assert read("a", "b") == BOTH


@pytest.mark.parametrize(
    "text", ["[Draft] Hi", "[1] Hi", "Summarise README.md", "Node.js", "TCP/IP", "/imagine a cat", "Why? " * 99 + "No"]
)
def test_a_text_stays_text(text):
    assert read(text) == (text,)
    assert read(f"{text}|a.txt") == read(text, "a.txt") == (text, "a.txt")


@pytest.mark.parametrize("name", ["a.txt", "my list.json", "a.md", "a.csv", "./a", "~/no such", "/no/such", "in/a.lst"])
def test_a_missing_file_is_no_example(name):
    with pytest.raises(InvalidRequestError, match=f"{name} cannot be read: No such file"):
        read(name)
    assert read(f"{name}|") == (name,)


def test_a_path_object_and_a_folder():
    with pytest.raises(InvalidRequestError, match="No such file"):
        read_examples(read_settings(examples=Path("mine")).examples)
    Path("mine").mkdir()
    with pytest.raises(InvalidRequestError, match="Is a directory"):
        read("mine")


@pytest.mark.parametrize(
    ("name", "data", "told"),
    [
        ("a.json", b'{"examples": ["Why?"]}', "must be a list of strings"),
        ("a.json", b"[1, 2]", "must be a list of strings"),
        ("a.json", b"[Why?]", "not valid JSON"),
        ("a.txt", b'["Why?",]', "not valid JSON"),
        ("a.txt", "A café".encode("utf-16")[:-1], "Save it as UTF-8"),
        ("a.bin", b"PK\3\4\0\0", "is not text"),
        ("a.csv", b"prompt,tag\nWhy?,a", r"\.csv files are not read"),
        ("a.md", b"# Ours\n\n| Prompt |\n|---|\n| Why? |", "line 3: a table"),
    ],
)
def test_what_cannot_be_read_is_named(name, data, told):
    Path(name).write_bytes(data)
    with pytest.raises(InvalidRequestError, match=f"--examples {name}.*{told}"):
        read(name)
