import numpy as np
import pytest
import torch

from tests.support import tiny
from tests.support.driving import cpu_runner
from triptych.engine.agreement import read


@pytest.mark.parametrize("family", tiny.DESCRIBED)
@torch.inference_mode()
def test_the_number_of_threads_changes_no_logit(family, monkeypatch):
    model, text, results = tiny.language_model(family), np.array(tiny.words(30, 0)), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        runner = cpu_runner(model)
        first, second = runner.cache.new_state(), runner.cache.new_state()
        steps = [[(first, text[:20])], [(first, text[20:21]), (second, text)], [(first, text[21:22])]]
        results.append(torch.cat([read(runner, step) for step in steps]))
        runner.close()
    assert torch.equal(*results)
