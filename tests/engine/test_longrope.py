"""Past a longrope model's short length, every token's position changes, the first one's too."""

import copy

import pytest
import torch

from tests.support import tiny
from tests.support.driving import cpu_runner, finish, new_engine, stock_runner, submit


@pytest.mark.parametrize("make", [cpu_runner, stock_runner])
def test_logits_are_those_of_one_pass_over_the_whole_sequence(make):
    model, text = tiny.language_model("longrope"), tiny.words(70, 0)
    engine = new_engine(make(copy.deepcopy(model)), chunk_tokens=8)
    # Short ones, one that crosses while it is answered, and long ones: together, then from each other's cache.
    for _ in range(2):
        jobs = [submit(engine, text[:length], 8, top_logprobs=0) for length in (12, 20, 26, 30, 31, 70)]
        finish(engine)
        for job in jobs:
            ids = list(job.prompt.token_ids)
            for pick in job.listener.picks[0]:
                expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1).max(-1)
                assert (pick.token, pick.logprob) == (expected.indices, pytest.approx(expected.values.item(), abs=1e-4))
                ids.append(pick.token)
            assert len(ids) == job.prompt_length + 8
    assert jobs[-1].listener.cached == 69
    engine.runner.close()
