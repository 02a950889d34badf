"""What the cache finds again, against a plain list of all that it was given."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from triptych.engine.cpu.cache import new_cache
from triptych.engine.kv.blocks import shared_length
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.kv.layout import Kind, Layout

PAGE = 4
ATTENTION, RECURRENT = Kind((PAGE,), torch.int64, PAGE), Kind((1,), torch.int64)
texts = st.lists(st.integers(1, 2), min_size=1, max_size=14).map(np.array)


def write(cache, state, keys):
    """In place of a model: a page holds its tokens, and a recurrent state their sum."""
    cache.reserve(state, len(keys))
    for position in range(state.length, len(keys)):
        for table in state.tables:
            page, slot = (0, 0) if table.store.kind.recurrent else divmod(position, PAGE)
            cell = table.store.memory[0, table.pages[page], slot]
            cell.copy_(cell * table.store.kind.recurrent + keys[position])
    state.length = len(keys)


@pytest.mark.parametrize("kinds", [[ATTENTION], [ATTENTION, RECURRENT]], ids=["attention", "hybrid"])
@pytest.mark.parametrize("kept", [1 << 20, 200], ids=["roomy", "evicting"])
@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([b"one", b"other"]), texts), max_size=20))
def test_the_longest_start_under_the_same_seed_is_found_with_its_own_values(kinds, kept, requests):
    cache, earlier = new_cache(Layout(kinds, PAGE), CacheBudget(1 << 20, kept), 16), []
    for seed, keys in requests:
        shares = [(shared_length(keys, old), len(old)) for own, old in earlier if own == seed]
        best = max((shared for shared, whole in shares if cache.rewinds or shared == whole), default=0)
        state = cache.resume(seed, keys) or cache.new_state()
        assert state.length == best if kept > 200 else state.length <= best
        write(cache, state, keys)
        attention, *recurrent = (table.store.memory[0, table.pages.tolist()].flatten() for table in state.tables)
        assert attention[: len(keys)].tolist() == keys.tolist()
        assert all(each.item() == keys.sum() for each in recurrent)
        cache.keep(state, seed, keys)
        earlier.append((seed, keys))
        assert cache.used <= cache.kept_bytes <= kept
    while cache.evict():
        pass
    assert (cache.used, cache.kept_bytes) == (0, 0)


def test_a_span_of_media_that_has_lost_its_end_is_not_resumed_inside():
    cache, keys = new_cache(Layout([ATTENTION], PAGE), CacheBudget(1 << 20), 16), np.array([1, 2, *[-7] * 8, 3])
    write(cache, state := cache.new_state(), keys)
    cache.keep(state, b"", keys)
    cache.evict()
    assert cache.resume(b"", keys).length == 2
