"""Calls by the `openai` package, every event of which is checked against that package's own types."""

import base64
import io
import json
import time

import numpy as np
import pytest
import soundfile
import soxr

import triptych
from tests.support.apps import SAMPLES, VISION, eventually, needs_samples
from tests.support.calls import calling, encoded_pcm, sound_of, transcript_of
from tests.support.files import RATE, data_url, plain, silence

QUESTION = "What is the capital of France?"
LONG_ANSWER = "Paris lies on the river. It has many old bridges. " + "People walk along the water all day. " * 40
WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]},
}
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
BY_HAND = {"turn_detection": None}


def kinds(events):
    """With each run of deltas as one."""
    names = [each.type for each in events]
    return [name for at, name in enumerate(names) if name not in names[:at] or not name.endswith("delta")]


def recorded(name):
    samples, rate = soundfile.read(SAMPLES / "speech" / name, dtype="int16")
    return soxr.resample(samples, rate, RATE)


def test_a_spoken_turn_has_the_protocols_events_in_order(app, library, script, say):
    script("It is a city.")
    with calling(app) as line:
        line.append(silence(1), say(QUESTION), silence(1))
        events = line.until("response.done")
    assert kinds(events) == [
        *(f"input_audio_buffer.{each}" for each in ("speech_started", "speech_stopped", "committed")),
        *("conversation.item.added", "conversation.item.done", TRANSCRIBED.replace("completed", "delta"), TRANSCRIBED),
        *("response.created", "response.output_item.added", "conversation.item.added", "response.content_part.added"),
        *("response.output_audio_transcript.delta", "response.output_audio.delta", "response.output_audio.done"),
        *("response.output_audio_transcript.done", "response.content_part.done", "conversation.item.done"),
        *("response.output_item.done", "response.done"),
    ]
    started, stopped = events[:2]
    assert 600 < started.audio_start_ms < 900
    assert stopped.audio_end_ms == pytest.approx(1300 + 1000 * len(say(QUESTION)) / RATE, abs=250)
    assert started.item_id == events[3].item.id == events[6].item_id
    assert "capital of France" in events[6].transcript
    assert events[6].transcript in script.prompt
    assert (transcript_of(events[-1]), events[-1].response.usage.output_tokens) == ("It is a city.", 6)
    assert "a city" in triptych.transcribe((RATE, np.frombuffer(sound_of(events), "<i2"))).text.lower()


@needs_samples
def test_several_turns_of_real_speech_in_real_time_with_an_interruption_and_a_tool(app, script):
    script(LONG_ANSWER, delay=0.05)
    with calling(app) as line:
        line.update({"turn_detection": {"type": "server_vad", "silence_duration_ms": 700}})
        line.speak(recorded("librivox-0880.wav"))
        assert "young man" in line.wait(TRANSCRIBED).transcript
        line.wait("response.output_audio.delta")
        time.sleep(1)
        line.speak(recorded("cards-001.wav"))
        events = line.until("response.done")
        assert (events[-1].response.status, events[-1].response.status_details.reason) == ("cancelled", "turn_detected")
        assert "input_audio_buffer.speech_started" in kinds(events)
        heard = transcript_of(events[-1])
        assert LONG_ANSWER.startswith(heard)
        assert 5 < len(heard) < 100

        script("Very well.")
        assert line.wait(TRANSCRIBED).transcript.lower().startswith(("ten of", "10 of"))
        assert transcript_of(line.wait("response.done")) == "Very well."
        assert f"{heard}<|im_end|>" in script.prompt

        script.undo()
        line.update(tools=[WEATHER], tool_choice={"type": "function", "name": "weather"})
        line.speak(recorded("librivox-0930.wav"))
        call = line.wait("response.function_call_arguments.done")
        assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
        script("It rains.")
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain, 9 degrees"}
        line.send("conversation.item.create", item=result)
        line.send("response.create", response={"tool_choice": "none"})
        line.wait("response.created")
        assert sound_of(line.until("response.done"))
        assert script.prompt.index("amiable") < script.prompt.index("Oslo") < script.prompt.index("Rain, 9 degrees")


def test_the_history_keeps_what_the_client_says_it_played(app, script):
    script("One two three four five six. Seven eight nine ten eleven twelve.")
    with calling(app) as line:
        line.write("Count.")
        line.send("response.create")
        events = line.until("response.done")
        item, length = events[-1].response.output[0], len(sound_of(events)) // 48
        line.send("conversation.item.truncate", item_id=item.id, content_index=0, audio_end_ms=length + 500)
        assert line.wait("error").error.param == "audio_end_ms"
        kept = []
        for played in (0, length // 4, length * 3 // 4, length):
            line.send("conversation.item.truncate", item_id=item.id, content_index=0, audio_end_ms=played)
            line.send("conversation.item.retrieve", item_id=item.id)
            kept.append(line.wait("conversation.item.retrieved").item.content[0].transcript.split())
        assert (len(kept[0]), 2 <= len(kept[1]) <= 4, 8 <= len(kept[2]) <= 10, len(kept[3])) == (0, True, True, 12)


def test_an_answer_stays_whole_for_a_client_that_plays_nothing(app, script, say):
    script("Paris lies on the river. It has many old bridges.")
    with calling(app) as line:
        for _ in range(2):
            line.append(say(QUESTION), silence(1))
            line.wait("response.done")
            time.sleep(0.6)
    assert "many old bridges." in script.prompt


def test_an_answer_that_was_begun_in_a_pause_is_dropped_when_they_go_on(app, script, say):
    script("Very well.")
    with calling(app) as line:
        line.update({"turn_detection": {"type": "server_vad", "silence_duration_ms": 2000}})
        line.append(say("Good morning to you."), silence(0.3))
        eventually(lambda: script.prompts and "morning" in script.prompt)  # it is answering already
        line.append(say(QUESTION), silence(2.5))
        events = line.until("response.done")
    assert kinds(events).count("response.created") == kinds(events).count(TRANSCRIBED) == 1
    assert script.prompt.index("morning") < script.prompt.index("France")


def test_the_answer_that_was_begun_in_the_last_pause_is_the_one_that_is_given(app, script, say, monkeypatch):
    asked, chat = [], app.generation.chat
    monkeypatch.setattr(app.generation, "chat", lambda request, stream: chat(asked.append(request) or request, stream))
    script("Very well.")
    with calling(app) as line:
        line.append(say(QUESTION), silence(0.1))
        eventually(lambda: any(each.voice for each in asked))
        line.append(silence(1))
        assert transcript_of(line.wait("response.done")) == "Very well."
    assert sum(bool(each.voice) for each in asked) == 1


@pytest.mark.parametrize(("detection", "turns"), [("server_vad", 2), ("semantic_vad", 1)])
def test_a_pause_in_mid_sentence(app, say, hub_without_turn_model, detection, turns):
    with calling(app) as line:
        line.update({"turn_detection": {"type": detection, "create_response": False}})
        line.append(say("I would like to know about the"), silence(1), say("history of the city."), silence(1.5))
        line.send("input_audio_buffer.clear")
        assert kinds(line.until("input_audio_buffer.cleared")).count("input_audio_buffer.committed") == turns


@pytest.fixture
def hub_without_turn_model(monkeypatch):
    """The words alone then decide, as they do wherever that model cannot be had."""
    monkeypatch.setattr("triptych.speech.turn_ending.load_listener", lambda: None)


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_a_telephone_line_with_manual_commits(app, library, script, say, kind, subtype):
    script("Good morning to you.")
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(say(QUESTION), RATE, 8000), 8000, subtype, format="RAW")
    with calling(app) as line:
        line.update(BY_HAND | {"format": {"type": kind}}, {"format": {"type": kind}, "voice": "marin"})
        for at in range(0, file.tell(), 161):
            line.send("input_audio_buffer.append", audio=base64.b64encode(file.getvalue()[at : at + 161]).decode())
        line.send("input_audio_buffer.commit")
        line.send("response.create")
        answer = io.BytesIO(sound_of(line.until("response.done")))
    assert "capital of France" in script.prompt
    samples, _ = soundfile.read(answer, samplerate=8000, channels=1, subtype=subtype, format="RAW")
    assert "good morning" in triptych.transcribe((8000, samples)).text.lower()


def test_a_call_that_only_transcribes(app, say):
    with calling(app, "gpt-4o-transcribe", extra_query={"intent": "transcription"}) as line:
        assert line.session.type == "transcription"
        line.update(
            {"transcription": {"language": "en"}, "noise_reduction": {"type": "near_field"}}, type="transcription"
        )
        data = np.concatenate([say(QUESTION), silence(1), say("Good morning to you."), silence(1)]).tobytes()
        for at in range(0, len(data), 4801):  # which cuts samples in two
            line.send("input_audio_buffer.append", audio=base64.b64encode(data[at : at + 4801]).decode())
        texts = {event.item_id: event.transcript for event in (line.wait(TRANSCRIBED), line.wait(TRANSCRIBED))}
        first, second = (texts[each.item_id] for each in line.events if each.type == "input_audio_buffer.committed")
        assert ("France" in first, "morning" in second) == (True, True)
        line.send("response.create")
        assert "only transcribes" in line.wait("error").error.message


def test_text_items_and_responses_outside_the_conversation(app, script, say):
    script("Very well.")
    with calling(app) as line:
        line.update(output_modalities=["text"], instructions="Be brief.")
        second, gone = line.write("Second"), line.write("Gone", "assistant")
        line.write("First", previous_item_id="root")
        line.send("conversation.item.delete", item_id=gone.id)
        spoken = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_audio", "audio": encoded_pcm(say(QUESTION))}],
        }
        aside = {"conversation": "none", "metadata": {"for": "me"}, "instructions": "Sum up."}
        line.send("response.create", response=aside | {"input": [{"type": "item_reference", "id": second.id}, spoken]})
        events = line.until("response.done")
        assert (events[-1].response.metadata, "conversation.item.added" in kinds(events)) == ({"for": "me"}, False)
        assert [each in script.prompt for each in ("Sum up.", "Second", "France", "First")] == [True, True, True, False]

        line.send("response.create", response={"max_output_tokens": 2})
        events = line.until("response.done")
        assert "".join(each.delta for each in events if each.type == "response.output_text.delta") == "Very well"
        assert (events[-1].response.status, sound_of(events)) == ("incomplete", b"")
        assert script.prompt.index("Be brief.") < script.prompt.index("First") < script.prompt.index("Second")
        assert ("Gone" in script.prompt, "Very well" in script.prompt) == (False, False)


def test_a_picture_in_a_call(app):
    content = [
        {"type": "input_image", "image_url": data_url(plain("red"))},
        {"type": "input_text", "text": "What colour is this?"},
    ]
    with calling(app, VISION) as line:
        line.update(output_modalities=["text"], instructions="", max_output_tokens=16)
        line.send("conversation.item.create", item={"type": "message", "role": "user", "content": content})
        line.send("response.create")
        assert line.wait("response.done").response.usage.input_tokens > 64


def test_cancelling_and_a_models_fault(app, script):
    script(LONG_ANSWER, delay=0.05)
    with calling(app) as line:
        line.send("response.create")
        line.wait("response.output_audio.delta")
        line.send("response.create")
        assert line.wait("error").error.code == "conversation_already_has_active_response"
        line.send("response.cancel")
        assert line.wait("response.done").response.status_details.reason == "client_cancelled"
        eventually(lambda: not app.backend().engine.busy)
        script("Very well indeed.", fail_at=2)
        line.send("response.create")
        assert "scripted fault" in line.wait("response.done").response.status_details.error.message
        script("Very well.")
        line.send("response.create")
        assert line.wait("response.done").response.status == "completed"


def test_the_model_speaks_again_after_a_long_silence(app, script):
    script("Hello.")
    with calling(app) as line:
        line.update({"turn_detection": {"type": "server_vad", "idle_timeout_ms": 500}})
        line.speak(silence(0.1))
        line.send("response.create")
        line.wait("response.done")
        line.wait("input_audio_buffer.timeout_triggered")
        assert transcript_of(line.wait("response.done")) == "Hello."


def test_old_turns_are_forgotten_many_at_once(app, script):
    script("Very well.")
    truncation = {"type": "retention_ratio", "retention_ratio": 0.5, "token_limits": {"post_instructions": 200}}
    with calling(app) as line:
        line.update(output_modalities=["text"], truncation=truncation)
        line.write("Never forget this.", "system")
        for number in range(12):
            line.write(f"This is question {number}, and it is of some length.")
            line.send("response.create")
            line.wait("response.done")
    assert [each in script.prompt for each in ("Never forget", "question 0,", "question 9,")] == [True, False, True]
    deleted = [at for at, each in enumerate(line.events) if each.type == "conversation.item.deleted"]
    assert deleted == list(range(deleted[0], deleted[0] + len(deleted)))


@pytest.mark.parametrize(("context", "is_kept"), [(32768, True), (8192, False)])
def test_by_default_turns_are_forgotten_only_as_the_models_context_fills(app, script, monkeypatch, context, is_kept):
    script("Very well.")
    for each in (app.backend(), script.vocabulary):
        monkeypatch.setattr(each, "context_length", context)
    with calling(app) as line:
        line.update(output_modalities=["text"])
        line.write("The first question. " + "It goes on and on. " * 1800)  # about 10,000 tokens
        for text in ("The second.", "The third.", "The fourth."):
            line.write(text)
            line.send("response.create")
            line.wait("response.done")
    assert ("The first question" in script.prompt) == is_kept
    assert any(each.type == "conversation.item.deleted" for each in line.events) != is_kept
