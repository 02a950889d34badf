"""/v1/models, with loading and unloading; /tokenize and /detokenize."""

import pytest
from starlette.requests import HTTPConnection
from transformers import AutoTokenizer

from tests.support.apps import ASR, CHAT, VISION, user
from triptych.settings import read_settings
from triptych.web.privilege import is_operator

TEXT = "Zoë's 🦜<|im_end|>"


def test_capabilities(app):
    able = {model.id: model.capabilities for model in app.client.models.list()}
    assert able[CHAT] == {"accepts": ["text"], "emits": ["text"], "tools": True, "reasoning": False, "infill": False}
    assert (able[VISION]["accepts"], able[ASR]["accepts"]) == (["pictures", "text", "video"], ["sound"])
    assert app.client.models.retrieve(f"{CHAT}:latest").capabilities == able[CHAT]


def test_one_model_of_any_kind_is_loaded_and_unloaded(app):
    name = app.generation.catalog.roles["embedding_model"].name
    assert app.post("/v1/models/load", model=name).json()["state"] == "ready"
    assert app.post("/v1/models/unload", model=name).json()["state"] == "unloaded"
    assert [app.client.models.retrieve(each).state for each in (name, CHAT)] == ["unloaded", "ready"]
    assert app.post("/v1/models/unload").json()["error"]["param"] == "model"
    assert app.post("/v1/models/unload", model="nobody/nothing").status_code == 404
    for route in ("load", "unload"):
        refused = app.http.post(f"/v1/models/{route}", json={"model": CHAT}, headers={"X-Real-IP": "192.0.2.1"})
        assert (refused.status_code, refused.json()["error"]["type"]) == (403, "permission_error")


@pytest.mark.parametrize(
    ("peer", "headers", "settings", "may"),
    [
        ("127.0.0.1", {}, {}, True),
        ("::1", {"host": "[::1]:7860"}, {"host": "0.0.0.0"}, True),
        ("127.0.0.1", {"origin": "http://localhost:7860"}, {}, True),
        ("192.0.2.1", {"x-forwarded-for": "192.0.2.2"}, {"api_key": "k"}, True),
        ("192.0.2.1", {}, {}, False),
        ("127.0.0.1", {"x-forwarded-for": "127.0.0.1"}, {}, False),
        ("127.0.0.1", {"forwarded": "for=192.0.2.1"}, {}, False),
        ("127.0.0.1", {"host": "site.test"}, {}, False),
        ("127.0.0.1", {"origin": "https://friend.test"}, {"enable_cors": "*"}, False),
        ("127.0.0.1", {}, {"share": True}, False),
    ],
)
def test_who_may(peer, headers, settings, may):
    """A judgement on strings: no connection is made."""
    raw = [(name.encode(), value.encode()) for name, value in ({"host": "localhost:7860"} | headers).items()]
    request = HTTPConnection({"type": "http", "client": (peer, 1), "headers": raw})
    assert is_operator(request, read_settings(**settings)) is may


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(CHAT)


def test_tokenizing_as_vllm_does(app, tokenizer):
    reply = app.post("/tokenize", model=CHAT, prompt=TEXT, return_token_strs=True).json()
    ids = tokenizer.encode(TEXT)
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (ids, len(ids), 8192)
    assert (len(reply["token_strs"]), reply["token_strs"][-1]) == (len(ids), "<|im_end|>")
    assert app.post("/detokenize", model=CHAT, tokens=ids).json()["prompt"] == TEXT
    chat = app.post("/tokenize", messages=user("Hi"), add_generation_prompt=True).json()
    assert chat["tokens"] == tokenizer.apply_chat_template(user("Hi"), add_generation_prompt=True, return_dict=False)


def test_tokenizing_as_llama_cpp_does(app, tokenizer):
    tokens = app.post("/tokenize", content=TEXT, with_pieces=True, parse_special=False).json()["tokens"]
    ids, pieces = [each["id"] for each in tokens], [each["piece"] for each in tokens]
    assert ids == tokenizer.encode(TEXT, split_special_tokens=True)
    assert b"".join(each.encode() if isinstance(each, str) else bytes(each) for each in pieces) == TEXT.encode()
    assert app.post("/detokenize", tokens=ids).json()["content"] == TEXT
    assert app.post("/tokenize", content="").json()["tokens"] == []


def test_only_vllms_body_is_framed_unasked(app, monkeypatch):
    monkeypatch.setattr(app.backend(), "tokenize", lambda request: [int(request.framed)])
    bodies = [{"prompt": "a"}, {"prompt": "a", "add_special_tokens": False}]
    bodies += [{"content": "a"}, {"content": "a", "add_special": True}]
    assert [app.post("/tokenize", **body).json()["tokens"] for body in bodies] == [[1], [0], [0], [1]]


@pytest.mark.parametrize(
    ("route", "body", "param"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": user("a")}, "prompt"),
        ("/tokenize", {"messages": user("a"), "add_generation_prompt": False}, "add_generation_prompt"),
        ("/tokenize", {"messages": user("a"), "chat_template": "{{ 1 }}"}, "chat_template"),
        ("/detokenize", {"tokens": [10**6]}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
    ],
)
def test_what_cannot_be_tokenized(app, route, body, param):
    reply = app.post(route, **body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
