"""The files in which chat templates are kept."""

import json

import pytest

from triptych.errors import ModelLoadError
from triptych.models.template_file import read_template

TEMPLATE = '{% for m in messages %}"{{ m.content }}" é\n{% endfor %}'
NAMED = [{"name": "tool_use", "template": "{{ tools }}"}, {"name": "default", "template": TEMPLATE}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("template.jinja", "\ufeff" + TEMPLATE.replace("\n", "\r\n")),
        ("chat_template.json", json.dumps({"chat_template": TEMPLATE})),
        ("chat_template.txt", json.dumps({"chat_template": TEMPLATE})),
        ("tokenizer_config.json", json.dumps({"eos_token": {"content": "</s>"}, "chat_template": NAMED})),
    ],
)
def test_a_template_is_found_in_its_file(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_template(str(tmp_path / name)) == read_template(TEMPLATE) == TEMPLATE


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tokenizer_config.json", '{"eos_token": "</s>"}', "holds no 'chat_template'"),
        ("tokenizer_config.json", json.dumps({"chat_template": NAMED[:1]}), "named 'default'"),
        ("chat_template.json", json.dumps({"chat_template": TEMPLATE})[:-9], "not valid JSON"),
        ("notes.md", "Be brief.", "no Jinja template"),
        ("template.jinja", "", "no Jinja template"),
        ("missing.jinja", None, "No such file"),
    ],
)
def test_a_file_that_is_no_template_is_refused(tmp_path, name, text, cause):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(ModelLoadError, match=cause):
        read_template(str(tmp_path / name))
