"""A title's request takes nothing from any other."""

import threading

import pytest

from tests.support.asking import generation_for
from tests.support.tiny_chat import tiny_pair
from triptych.flows.titles import title_request
from triptych.generation import Generation
from triptych.streams.answer import whole
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Message

TITLE = title_request("How do I keep basil alive on a dark windowsill?", "default")
CHATTING = ChatRequest((Message("user", ("Tell me of the sea. " * 20,)),), options={"max_tokens": 2})


def chat(generation):
    generation.chat(CHATTING, stream := Stream())
    return whole(stream)


def idle(generation, request=TITLE, seconds=0):
    return stream if generation.chat_if_idle(request, stream := Stream(), seconds) else None


def test_it_loads_nothing_keeps_nothing_alive_and_leaves_the_cache_as_it_was(folder, pool, opened):
    generation = generation_for(folder(), model_timeout=1000)
    assert (idle(generation), opened) == (None, [])
    generation._lease(generation.catalog.roles["chat_model"], busy := Stream())
    assert idle(generation) is None
    prompt_tokens = chat(generation).usage.prompt_tokens
    busy.cancel()
    assert idle(generation, seconds=1000) is None
    (slot,) = pool._slots
    expiry = slot.expiry
    whole(idle(generation))
    assert slot.expiry == expiry
    assert whole(idle(generation)).usage.cached_tokens < 16  # the template's first
    assert chat(generation).usage.cached_tokens == prompt_tokens - 1


def test_a_request_calls_it_off_after_one_short_step(folder, pool, monkeypatch):
    generation = generation_for(folder())
    chat(generation)
    runner = pool._slots[0].backend.engine.runner
    forward, steps, began, asked = runner.forward, [], threading.Event(), threading.Event()

    def held(feeds):
        steps.extend(len(feed.tokens) for feed in feeds if len(feed.prompt.token_ids) > 250)
        began.set()
        asked.wait(60)
        return forward(feeds)

    monkeypatch.setattr(runner, "forward", held)
    title = idle(generation)
    assert began.wait(60)
    assert idle(generation) is None  # one at a time
    generation.chat(CHATTING, stream := Stream())
    asked.set()
    whole(stream)
    assert (title.cancelled, steps) == (True, [16])


def test_a_request_counts_before_it_needs_a_model(folder, monkeypatch):
    generation, seen = generation_for(folder()), []
    chat(generation)
    unpack = generation._unpacker.unpack
    generation.directory.begin_idle_work(work := Stream())

    def reading(*given):
        seen.append((work.cancelled, generation.directory.is_idle(0)))
        return unpack(*given)

    monkeypatch.setattr(generation._unpacker, "unpack", reading)
    chat(generation)
    assert seen == [(True, False)]


def test_no_remote_borrowed_or_lent_model_is_asked(folder, pool, monkeypatch):
    generation = generation_for(folder())
    chat(generation)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("triptych.generation.on_zerogpu", lambda: True)
        assert idle(generation) is None
    monkeypatch.setattr(pool, "peek", lambda card: pytest.fail("It looked for the model."))
    assert idle(generation_for("any", remote_url="http://127.0.0.1:9/v1")) is None
    assert idle(Generation(generation.settings, tiny_pair())) is None


@pytest.mark.parametrize(
    "subject", ["Wie überwintere ich Basilikum <b>drinnen</b> für C++?", "मुझे तुलसी के पौधे की देखभाल बताइए"]
)
def test_outside_english_a_title_has_only_the_conversations_own_words(folder, subject):
    generation = generation_for(folder())
    chat(generation)
    *words, _cut_short = whole(idle(generation, title_request(subject, "default"))).choices[0].text.split()
    assert words
    assert all(word.lower() in subject.lower() and "<" not in word for word in words)
