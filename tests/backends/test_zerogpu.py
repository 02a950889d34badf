import gradio_client

from tests.support.apps import CHAT, ROOT, VISION, spawned, user
from tests.support.files import about, encoded, plain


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
