import multiprocessing
import time

import gradio_client
import pytest

from tests.support.apps import CHAT, ROOT, VISION, eventually, spawned, user
from tests.support.files import about, encoded, plain
from tests.support.forking import spaces
from triptych.backends.base import Backend
from triptych.backends.local import zerogpu
from triptych.errors import BusyError
from triptych.streams.stream import Stream
from triptych.types import CompletionRequest, TextDelta


class Endless(Backend):
    """Writes its prompt at every step; with an empty one it is silent, as a beam search is."""

    def complete(self, request, stream):
        self.text, self.stream = request.prompts[0], stream

    def step(self):
        time.sleep(0.01)
        if self.text:
            self.stream.put(TextDelta(0, self.text))


@pytest.mark.parametrize("text", ["word", ""])
@pytest.mark.parametrize(
    "end", [Stream.cancel, lambda stream: stream.fail(BusyError("No room."))], ids=["left", "failed"]
)
def test_the_worker_stops_however_the_stream_ends(monkeypatch, text, end):
    monkeypatch.setattr(zerogpu, "_on_gpu", lambda: spaces.GPU(60)(zerogpu.run_in_worker))
    others, stream = set(multiprocessing.active_children()), Stream()
    zerogpu.ForkingBackend(Endless()).complete(CompletionRequest((text,)), stream)
    [worker] = eventually(lambda: set(multiprocessing.active_children()) - others)
    try:
        end(stream)
        eventually(lambda: worker not in multiprocessing.active_children(), 20)
    finally:
        worker.kill()


def test_the_engine_steps_inside_a_forked_worker(app, say):
    # One thread, since here the parent's OpenMP pool, which does not survive a fork, would do the arithmetic.
    env = {"SPACES_ZERO_GPU": "true", "PYTHONPATH": str(ROOT / "tests/support/forking"), "OMP_NUM_THREADS": "1"}
    models = ("--chat-model", CHAT, "--vision-model", VISION, "--asr-model", "openai/whisper-tiny")
    with spawned(*models, "--device", "cpu", "--tabs", "chat", env=env) as space:
        assert [model.state for model in space.client.models.list().data[:3]] == ["ready"] * 3
        assert space.post(messages=user("a " * 9000)).status_code == 400
        assert "GPU call" not in space.log()

        expected = app.chat("Name a fruit.").choices[0].message.content
        for _ in range(2):
            reply = space.chat("Name a fruit.", extra_headers={"x-ip-token": "a-visitor"})
            assert (reply.choices[0].message.content, reply.usage.prompt_tokens_details.cached_tokens) == (expected, 0)
        assert space.log().count("GPU call for a-visitor") == 2
        client = gradio_client.Client(space.url, headers={"x-ip-token": "another"}, verbose=False)
        assert client.predict("Name a fruit.", temperature=0, max_tokens=12, api_name="/chat") == expected
        assert "GPU call for another" in space.log()
        assert (
            "red" in space.chat(about("What colour is this picture?", plain("red"))).choices[0].message.content.lower()
        )
        sound = ("a.wav", encoded(say("Good morning to you.")))
        assert "morning" in space.client.audio.transcriptions.create(model="whisper-1", file=sound).text
