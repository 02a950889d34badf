import pytest

from triptych.requests.defaults import Defaults
from triptych.types import ChatRequest


def test_each_layer_lies_over_the_weaker_ones():
    names = ("top_k", "max_tokens", "min_tokens", "seed")
    door, model, table, asked = (dict.fromkeys(names[layer:], layer) for layer in range(4))
    request = Defaults(model, table, seed=9).fill(ChatRequest((), options=asked, fallback_options=door))
    assert request.options == {"top_k": 0, "max_tokens": 1, "min_tokens": 2, "seed": 3}
    assert not request.fallback_options


def test_the_default_seed_is_only_for_those_who_give_none():
    assert Defaults(seed=9).merge({}, {}) == {"seed": 9}
    assert Defaults(configured={"seed": 0}, seed=9).merge({}, {}) == {"seed": 0}


def test_configured_stop_strings_hold_beside_the_requests():
    defaults = Defaults({"stop": ("model",)}, stop=("always",))
    assert defaults.merge({"stop": ("asked", "always")}, {}) == {"stop": ("always", "asked")}


@pytest.mark.parametrize(
    ("model", "asked", "left"),
    [
        ({"temperature": 0.0}, {"do_sample": True}, {}),
        ({"temperature": 0.6}, {"do_sample": True}, {"temperature": 0.6}),
        ({"num_beams": 3}, {"temperature": 0.5}, {}),
        ({"num_beams": 3}, {"n": 4}, {}),
        ({"num_beams": 3}, {"n": 3, "temperature": 0}, {"num_beams": 3}),
        ({"max_tokens": 5, "min_tokens": 2}, {"max_length": 90}, {"min_tokens": 2}),
        ({"max_tokens": 5, "min_tokens": 2}, {"min_length": 9}, {"max_tokens": 5}),
    ],
)
def test_a_default_gives_way_to_a_choice_that_contradicts_it(model, asked, left):
    assert Defaults(model).merge(asked, {}) == left | asked
