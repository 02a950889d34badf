"""Chat templates in made-up formats, one for each way to write a call, and helpers that read and force replies."""

import functools
import json
import re

import numpy as np
import pytest
from transformers import AutoTokenizer

from tests.support.apps import CHAT, ROOT
from triptych.text.formats.markup import MARKER
from triptych.text.reading.reply_splitter import ReplySplitter, joined
from triptych.text.templates import ChatTemplate
from triptych.text.vocabulary import Detokenizer, Vocabulary
from triptych.types import Message

END, END_TOKEN = "<|im_end|>", 2
FRAME = """{% macro own(v) %}{% if v is string %}<~>{{ v }}<~>{% elif v is mapping %}{{ '{' }}\
{% for k, x in v | dictsort %}{{ k }}:{{ own(x) }}{{ '' if loop.last else ',' }}{% endfor %}}\
{% elif v is sequence %}[{% for x in v %}{{ own(x) }}{{ '' if loop.last else ',' }}{% endfor %}]\
{% else %}{{ v | tojson }}{% endif %}{% endmacro %}\
{% macro nested(v) %}{% if v is mapping %}{% for k, x in v.items() %}<{{ k }}>{{ nested(x) }}</{{ k }}>{% endfor %}\
{% elif v is string %}{{ v }}{% elif v is sequence %}{% for x in v %}<item>{{ nested(x) }}</item>{% endfor %}\
{% else %}{{ v | tojson }}{% endif %}{% endmacro %}\
{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}{{ m.content }}\
{% if m.tool_calls %}BEFORE{% for c in m.tool_calls %}{% set f = c.function %}CALL{% endfor %}AFTER{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<muse></muse>{% endif %}{% endif %}"""
EACH, COMMA = "{% for k, v in f.arguments.items() %}", "{{ '' if loop.last else ', ' }}"
RAW = "{{ v if v is string else v | tojson }}"
CALLS = {
    "json": ("", '<do>\n{"name": "{{ f.name }}", "input": {{ f.arguments | tojson }}}\n</do>', ""),
    "json-list": (
        "[RUN][",
        '{"tool": "{{ f.name }}", "with": {{ f.arguments | tojson }}, "id": "{{ c.id }}"}' + COMMA,
        "]",
    ),
    "unmarked": ("", '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}' + COMMA, ""),
    "counted": ("<all>", "<do>{{ f.name }}:{{ loop.index }}<with>{{ f.arguments | tojson }}</do>", "</all>"),
    "tags": ("", "<do {{ f.name }}>\n" + EACH + "<arg {{ k }}>\n" + RAW + "\n</arg>\n{% endfor %}</do>", ""),
    "typed-tags": (
        "<all>",
        "<do>{{ f.name }}" + EACH + "<k>{{ k }}<v text={{ (v is string) | int }}>" + RAW + "</v>{% endfor %}</do>",
        "</all>",
    ),
    "nested-tags": ("", '<do tool="{{ f.name }}">{{ nested(f.arguments) }}</do>', ""),
    "python": (
        "<all>[",
        "{{ f.name }}("
        + EACH
        + '{{ k }}={{ "\'" ~ v ~ "\'" if v is string else v }}'
        + COMMA
        + "{% endfor %})"
        + COMMA,
        "]</all>",
    ),
    "unmarked-python": (
        "[",
        "{{ f.name }}(" + EACH + "{{ k }}={{ v | tojson }}" + COMMA + "{% endfor %})" + COMMA,
        "]",
    ),
    "own-quotes": ("", "<do>run:{{ f.name }}{{ own(f.arguments) }}</do>", ""),
}
MADE_UP = {
    name: FRAME.replace("BEFORE", before).replace("CALL", call).replace("AFTER", after)
    for name, (before, call, after) in CALLS.items()
}
PUBLIC = ROOT.parent / "shared/samples/templates"
PUBLIC_NAMES = sorted(path.stem for path in PUBLIC.glob("*.jinja"))


def source_of(name):
    if name not in MADE_UP and name not in PUBLIC_NAMES:
        pytest.skip("needs the public templates")
    return MADE_UP.get(name) or (PUBLIC / f"{name}.jinja").read_text("utf-8")


def vocabulary_with(tokens=()):
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    tokenizer.add_tokens(list(tokens), special_tokens=True)
    return Vocabulary(tokenizer, len(tokenizer), 8192)


@functools.cache
def shared_vocabulary(control):
    """`control`: every marker of every template is a control token. Otherwise the model spells them out."""
    sources = "".join(map(source_of, [*MADE_UP, *PUBLIC_NAMES])) if control else ""
    return vocabulary_with(sorted({each for each in re.findall(MARKER, sources) if not re.search("[{+=']", each)}))


@functools.cache
def template_of(name, control=True):
    return ChatTemplate(shared_vocabulary(control), source_of(name))


def prompt_of(template, messages, tools=(), **options):
    return template._vocabulary.decode(template.encode(list(messages), tools, {}, **options))


def said(role, text="", **fields):
    return Message(role, (text,) if text else (), **fields)


def split(pieces, reply_format, tools, stops=(), cut_short=False, **options):
    """The reasoning, the answer, and each call's name and arguments."""
    splitter = ReplySplitter(stops, reply_format, tools, **options)
    parts = joined([*(part for piece in pieces for part in splitter.feed(piece)), *splitter.finish(cut_short)])
    reasoning, answer, names, arguments = (
        [text for kind, text in parts if kind == wanted] for wanted in ("reasoning", "answer", "call", "arguments")
    )
    calls = zip(names, arguments if cut_short else map(json.loads, arguments), strict=True)
    return "".join(reasoning), "".join(answer), list(calls)


def accepts(template, constraint, text):
    for token in [*template._vocabulary.encode(text), END_TOKEN]:
        if not constraint.allowed()[token]:
            return False
        constraint.advance(token)
    return True


def babble(template, constraint, seed, start=""):
    """Random tokens that the grammar allows, after `start`. Each kind of token is as likely, so that strings end."""
    vocabulary, random = template._vocabulary, np.random.default_rng(seed)
    detokenizer, pieces, forced = Detokenizer(vocabulary, shown=template.markers), [], vocabulary.encode(start)
    while True:
        allowed = np.flatnonzero(constraint.allowed())
        kinds = [kind for kind in (allowed[allowed < 300], allowed[allowed >= 49152], allowed) if len(kind)]
        token = forced.pop(0) if forced else int(random.choice(kinds[random.integers(len(kinds))]))
        assert token in allowed
        if token == END_TOKEN:
            return pieces
        constraint.advance(token)
        pieces.append(detokenizer.feed(token))
