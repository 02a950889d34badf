"""What a sequence's state costs."""

import pytest

from tests.support import tiny
from tests.support.driving import cpu_runner, gpu_runner


def bytes_for(runner, length):
    runner.cache.reserve(state := runner.cache.new_state(), length)
    return state.nbytes


@pytest.mark.parametrize(("name", "full_layers"), [("sliding", 0), ("sliding-and-full", 1), ("delta-net-and-full", 1)])
def test_only_layers_that_see_everything_grow(name, full_layers):
    runner = cpu_runner(tiny.language_model(name))
    assert bytes_for(runner, 2048) - bytes_for(runner, 768) == full_layers * (2048 - 1024) * 256
    runner.close()


def test_no_room_is_set_aside_past_the_context():
    model = tiny.language_model("llama")
    runner, on_gpu = cpu_runner(model, context=64), gpu_runner(model, cache_bytes=1 << 30, context=64)
    assert bytes_for(runner, 60) == 64 * 512
    assert on_gpu.cache.stores[0].pool.count * 16 == on_gpu.max_sequences * 64
    runner.close()
