"""A server's limits do not bind its owner's own program."""

import numpy as np
import pytest

import triptych
from tests.support.apps import user
from tests.support.servers import serving
from triptych.backends.local import encoder_backend
from triptych.generation import Generation
from triptych.library import keywords
from triptych.settings import read_settings
from triptych.streams.stream import PYTHON, Stream

TEXTS = [f"Text {number}" for number in range(10_003)]


@pytest.fixture
def use(monkeypatch):
    return lambda **settings: monkeypatch.setattr(
        "triptych.library.shared._shared", Generation(read_settings(device="cpu", **settings))
    )


def test_more_texts_than_a_client_may_send_are_done_in_parts_with_progress(use, monkeypatch):
    use(max_messages=4)
    monkeypatch.setattr(encoder_backend, "TOKENS_A_BATCH", 12)
    shown, step = [], encoder_backend.EncoderBackend.submit

    def watched(task, stream):
        for _ in task:
            shown.append(stream.progress())
            yield

    monkeypatch.setattr(
        encoder_backend.EncoderBackend, "submit", lambda self, task, stream: step(self, watched(task, stream), stream)
    )
    texts = [*TEXTS[:8], "Paris is in France."]
    assert np.allclose(triptych.embed(texts)[[0, 8]], triptych.embed(texts[::8]), atol=1e-5)
    assert triptych.rerank("Where is Paris?", texts, top_n=1)[0].index == 8
    assert {"Embedding: 4 of 9 texts", "Reranking: 8 of 9 texts"} <= set(shown)
    with pytest.raises(triptych.ContextLengthError, match="Input 9 has"):
        triptych.embed([*texts, "word " * 600])


def test_a_remote_server_gets_them_in_parts(use):
    def respond(request):
        texts = (request.body or {}).get("input") or (request.body or {}).get("documents") or []
        if len(texts) > 1000:
            return request.reply({"error": {"message": "Too many"}}, 400)
        numbers = list(enumerate(float(text.split()[1]) for text in texts))[::-1]
        rows = [{"index": index, "embedding": [number], "relevance_score": number} for index, number in numbers]
        request.reply({"data": rows, "results": rows})

    with serving(respond) as server:
        use(remote_url=f"{server.url}/v1")
        assert triptych.embed(TEXTS)[:, 0].tolist() == list(range(10_003))
        assert [each.index for each in triptych.rerank("Which?", TEXTS)] == list(range(10_003))[::-1]


def test_other_limits_bind_a_call_only_where_they_were_set():
    def ask(settings):
        yield lambda: keywords.speech_request(settings, "Word. " * 5000, None, 1.0)
        yield lambda: keywords.completion_request(settings, TEXTS, None, {})
        yield lambda: keywords.chat_request(settings, Stream(PYTHON), None, {"messages": user("Hi") * 5000})
        yield lambda: keywords.transcription_request(settings, (1000, np.zeros(14_401_000, np.int16)), None, {})

    for request in ask(read_settings()):
        request()
    for request in ask(read_settings(max_speech_characters=20_000, max_messages=4096, max_audio_seconds=60)):
        with pytest.raises(triptych.InvalidRequestError, match="limit"):
            request()
