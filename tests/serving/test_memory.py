"""A model is admitted beside what the others really hold: their weights, KV caches and workspaces."""

from types import SimpleNamespace

import pytest
import torch

from tests.support.apps import user
from tests.support.asking import ask, generation_for, state
from triptych.engine.memory import Budget, cache_budget
from triptych.errors import BusyError, InvalidRequestError
from triptych.models import hardware
from triptych.serving import pool as pool_module
from triptych.settings import read_settings
from triptych.streams.stream import PYTHON, Stream

GB = 10**9
GPU = torch.device("cuda")


def resident(weights, working=0):
    return SimpleNamespace(nbytes=weights * GB, working_bytes=working * GB)


@pytest.fixture
def on_80_gb(monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda _: 80 * GB)
    return lambda **settings: Budget.of(read_settings(device="cpu", **settings))


def test_a_cache_that_was_allocated_in_full_counts_against_the_next_model(on_80_gb, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (64 * GB, None))
    first = resident(16, cache_budget(GPU, None, None).total / GB)
    assert [on_80_gb().has_room(size * GB, [first]) for size in (30, 37, 40)] == [True, False, False]
    assert on_80_gb().has_room(40 * GB, [resident(16, 1)])
    assert "leave only 38.40 GB" in str(on_80_gb().busy("big", 40 * GB, [first]))


def test_weights_within_the_owners_budget_are_never_refused_for_want_of_headroom_alone(on_80_gb):
    assert on_80_gb(memory_budget_gb=79).has_room(78 * GB, [resident(0.1)])
    assert on_80_gb(memory_budget_gb=200).has_room(90 * GB, [resident(16, 25)])
    assert on_80_gb(device_map="auto").has_room(900 * GB, [resident(16, 25)])


def test_a_cache_leaves_the_memory_of_weights_that_are_still_downloading(on_80_gb, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (79 * GB, None))
    spare = on_80_gb().spare([resident(1), resident(54)])
    assert cache_budget(GPU, None, None, spare).total == 10 * GB


def test_on_a_cpu_only_the_pages_in_use_count(folder, pool, monkeypatch):
    first, second = folder("first"), folder("second")
    generation, holder = generation_for(first, cache_gb=1), Stream(PYTHON)
    ask(generation)
    (slot,) = pool._slots
    little, total = slot.working_bytes, 2.2 * slot.nbytes + slot.working_bytes + 1000
    monkeypatch.setattr(Budget, "of", lambda _: Budget(weights=total, total=total))
    assert little < 0.1 * GB
    ask(generation, model=second)
    assert state(generation, first) == "ready"
    generation.unload(second, Stream(PYTHON))

    for word in ("red ", "green ", "blue "):
        ask(generation, messages=user(word * 1900), max_tokens=1)
    assert slot.working_bytes > little + 0.1 * slot.nbytes
    monkeypatch.setattr(pool_module, "WAIT_FOR_ROOM", 0)
    generation._lease(generation.catalog.roles["chat_model"], holder)
    with pytest.raises(BusyError, match="their caches"):
        ask(generation, model=second)
    holder.cancel()
    ask(generation, model=second)
    assert state(generation, first) == "unloaded"


def test_a_draft_model_counts_beside_the_model_that_it_drafts_for(folder):
    with pytest.raises(InvalidRequestError, match=r"needs 0\.02 GB"):  # 0.0128 and 0.007
        ask(generation_for(folder(), draft_model=folder("draft"), memory_budget_gb=0.015))
