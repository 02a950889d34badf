"""A tokenizer's `response_template` tells what its chat template does not. transformers' own parser is the oracle."""

import pytest
from transformers.utils.chat_parsing import parse_response

from tests.support.formats import prompt_of, said, shared_vocabulary, split
from triptych.text.formats.call_writing import write_calls
from triptych.text.templates import ChatTemplate
from triptych.types import Tool

TOOLS = (Tool("a", "does a", {"properties": {"s": {"type": "string"}}}),)
NAMED = {"type": "function", "function": {"name": "{tool}", "arguments": "{content}"}}
FIELDS = {
    '<go>{"name": "a", "arguments": {"s": "0047"}}</go>': {
        "open_pattern": r"\s*<go>",
        "content": "json",
        "transform": {"type": "function", "function": "{content}"},
    },
    '<go>{"fn": "a", "with": {"s": "0047"}}</go>': {
        "open": "<go>",
        "content": "json",
        "transform": {"type": "function", "function": {"name": "{content.fn}", "arguments": "{content.with}"}},
    },
    "<go>\n<fn=a>\n<p=s>\n0047\n</p>\n</go>": {
        "open_pattern": r"<go>\s*<fn=(?P<tool>[^>\n]+)>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<p=(?P<key>[^>\n]+)>\s*(?P<value>.*?)\s*</p>"},
        "transform": NAMED,
    },
    "<go>call:a{s:<q>0047<q>}</go>": {
        "open_pattern": r"<go>call:(?P<tool>\w+)",
        "content": "json",
        "content_args": {"unquoted_keys": True, "string_delims": [["<q>", "<q>"]]},
        "transform": NAMED,
    },
}


def template_with(monkeypatch, calls):
    fields = {"thinking": {"open": "(hm", "close": "mh)"}, "content": {}, "tool_calls": calls}
    shipped, vocabulary = {"start_anchor": "assistant\n", "fields": fields}, shared_vocabulary(False)
    monkeypatch.setattr(vocabulary.tokenizer, "response_template", shipped, raising=False)
    return ChatTemplate(vocabulary, vocabulary.tokenizer.chat_template), shipped


@pytest.mark.parametrize("call", FIELDS)
def test_it_reads_as_transformers_does_and_our_prompt_asks_for_its_calls(monkeypatch, call):
    template, shipped = template_with(monkeypatch, FIELDS[call] | {"close": "</go>", "repeats": True})
    calls = template.reply_format.calls
    for text in (call, write_calls(calls, [("id", "a", {"s": "0047"})])):
        reply = f"(hm Well.mh)On it.{text}"
        parsed = parse_response(reply, shipped, prefix="")
        assert parsed["tool_calls"][0]["function"] == {"name": "a", "arguments": {"s": "0047"}}
        assert split(reply, template.reply_format, TOOLS) == (parsed["thinking"], "On it.", [("a", {"s": "0047"})])
    assert "<go>" in prompt_of(template, [said("user", "Go")], TOOLS)


def test_a_field_that_cannot_be_used_is_logged_and_the_rest_is_kept(monkeypatch, caplog):
    template, _ = template_with(monkeypatch, {"open": "<go>", "close": "</go>", "content": "kv-lines"})
    assert "kv-lines" in caplog.text
    assert template.reply_format.reasoning.start == "(hm"
    assert "<tool_call>" in prompt_of(template, [said("user", "Go")], TOOLS)
