"""A growing chat is cut at the same turn most of the time, whatever it holds."""

import random
from itertools import pairwise

import pytest

from triptych.text.turns import Turns
from triptych.types import Message, Picture, ToolCall

CONTEXT, MOST = 4096, 3072


def said(role, size, letter="a"):
    return Message(role, (letter * size,))


def count(messages):
    """Far from the rough size: a picture is dear, and a "字" costs eight times as much as an "a"."""
    return sum(5 + m.text.count("a") // 4 + 2 * m.text.count("字") + 300 * len(m.pictures) for m in messages)


def tool_round(draw):
    call = Message("assistant", tool_calls=(ToolCall("1", "look", "{}"),))
    return [said("user", 40), *[call, said("tool", draw.randint(10, 300))] * draw.randint(0, 3), said("assistant", 80)]


def now_and_then_a_picture(draw):
    return [Message("user", ("aaaa", *[Picture(b"")] * (draw.random() < 0.3))), said("assistant", 200)]


TURNS = {
    "even": lambda draw: [said("user", 100), said("assistant", 400)],
    "short": lambda draw: [said("user", 30), said("assistant", 30)],
    "uneven": lambda draw: [said("user", 20), said("assistant", min(4000, int(draw.lognormvariate(5, 1.5))))],
    "two-scripts": lambda draw: [said("user", 20), said("assistant", 90, draw.choice("a字"))],
    "tools": tool_round,
    "pictures": now_and_then_a_picture,
}


def growing(kind, system):
    """Each request of a chat that grows far past the context."""
    draw, messages = random.Random(0), [said("system", system)]
    for _ in range(300 if kind == "short" else 120):
        for message in TURNS[kind](draw):
            if message.role == "assistant":
                yield tuple(messages)
            messages.append(message)


def share_of_moves(cuts):
    assert cuts == sorted(cuts)
    assert cuts[-1]
    return len(set(cuts)) / sum(map(bool, cuts))


@pytest.mark.parametrize("system", [40, 4000])
@pytest.mark.parametrize("kind", TURNS)
def test_the_cut_seldom_moves_and_keeps_much(kind, system):
    draw, cuts, used = random.Random(1), [], []
    for messages in growing(kind, system):
        max_tokens = draw.choice([None, 1, 50, 700, 4000])
        cut = Turns(messages).cut_to_fit(count, CONTEXT, max_tokens)
        assert cut.messages == (messages[0], *messages[1 + cut.left_out :])
        assert cut.messages[1].role == "user"
        assert bool(cut.left_out) == (count(messages) > CONTEXT - min(1024, max_tokens or 1024))
        if cut.left_out:
            cuts.append(cut.left_out)
            used.append(count(cut.messages))
    assert share_of_moves(cuts) < 0.3
    assert MOST / 2 < min(used) <= max(used) <= MOST


@pytest.mark.parametrize("context", [CONTEXT, None])
@pytest.mark.parametrize("kind", TURNS)
def test_the_first_cut_that_a_server_accepts_seldom_moves_and_keeps_much(kind, context):
    cuts = []
    for messages in growing(kind, 40):
        tries, cut = next(
            (number, cut)
            for number, cut in enumerate(Turns(messages).cuts_to_try(context))
            if count(cut.messages) < CONTEXT
        )
        assert bool(cut.left_out) == (count(messages) >= CONTEXT)
        assert not cut.left_out or count(cut.messages) > 0.4 * CONTEXT
        assert tries < 12
        cuts.append(cut.left_out)
    assert share_of_moves(cuts) < 0.3


def test_four_thousand_messages_are_cut_by_reading_a_few_contexts_of_them():
    messages, read = [said(role, 200) for role in ("user", "assistant") * 2000] + [said("user", 9)], []
    cut = Turns(messages).cut_to_fit(lambda chat: read.append(count(chat)) or read[-1], CONTEXT, None)
    assert MOST / 2 < count(cut.messages) <= MOST
    assert sum(read) < 8 * CONTEXT


@pytest.mark.parametrize("older", range(20, 30))
def test_a_long_question_keeps_the_turn_before_it(older):
    messages = [said(role, 300) for role in ("user", "assistant") * older] + [said("user", 10_000)]
    assert len(Turns(messages).cut_to_fit(count, CONTEXT, None).messages) >= 3


def test_the_last_turn_stays_even_if_it_is_too_long():
    messages = [said("system", 9), said("assistant", 9), said("user", 9), said("assistant", 9), said("user", 90_000)]
    turns = Turns(messages)
    assert turns.cut_to_fit(count, CONTEXT, None).messages == (messages[0], messages[-1])
    tried = [cut.left_out for cut in turns.cuts_to_try(CONTEXT)]
    assert (tried[0], tried[-1]) == (0, 3)
    assert all(earlier < later for earlier, later in pairwise(tried))
