"""Unloading one model on request, and keeping one for as long as a request says."""

import math

from transformers import AutoModelForCausalLM

from tests.support.adapters import adapted
from tests.support.apps import eventually
from tests.support.asking import generation_for, state
from triptych.streams.stream import Caller, Stream


def caller(keep_alive=None):
    stream = Stream(Caller(trusted=True))
    stream.keep_alive = keep_alive
    return stream


def test_a_busy_model_goes_once_its_requests_end_unless_another_comes(folder, pool):
    name = folder()
    generation = generation_for(name)
    card = generation.directory.card(generation.catalog.roles["chat_model"])
    for asked_again in (True, False):
        backend = pool.lease(card, 0, busy := caller()).backend
        assert generation.unload(name, caller()).state == "ready"
        if asked_again:
            generation.load(name, caller())
        assert pool.residence(card).seconds_left == (math.inf if asked_again else 0)
        busy.cancel()
    eventually(lambda: not backend.alive)
    assert state(generation, name) == "unloaded"


def test_a_base_stays_as_long_as_its_adapter_and_goes_with_it(folder, tmp_path, pool):
    base, adapter, generation = folder("base"), str(tmp_path / "adapter"), generation_for(folder("chat"))
    adapted(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter", 0)
    generation.load(adapter, caller(keep_alive=math.inf))
    card = generation.directory.card(generation.catalog.identify(base, trusted=True))
    assert pool.residence(card).seconds_left == math.inf
    generation.unload(adapter, caller())
    assert [state(generation, name) for name in (adapter, base)] == ["unloaded", "unloaded"]
