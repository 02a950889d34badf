"""How far the CPU runner's distributions are from transformers' float32, over 2,000 tokens of prose and code."""

import inspect
import sys
import textwrap
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from triptych.engine.agreement import read
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models.tensors.stored_model import StoredModel


@torch.inference_mode()
def mean_kl(model_name: str) -> dict[str, float]:
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    sources = (topics["objects"] + topics["execmodel"], inspect.getsource(textwrap.TextWrapper)[2000:])
    texts = [np.array(tokenizer.encode(source, verbose=False)[:1000]) for source in sources]
    reference = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    expected = torch.cat([reference(torch.tensor(text)[None]).logits[0] for text in texts]).double().log_softmax(-1)
    del reference
    results = {}
    for quantization, stored in (("int8", "int8"), ("none", "float16")):
        runner = select_runner(
            StoredModel.in_memory(AutoModelForCausalLM.from_pretrained(model_name)), RunnerOptions(stored)
        )
        ours = torch.cat([read(runner, [(runner.cache.new_state(), text)]) for text in texts]).double().log_softmax(-1)
        results[quantization] = float((expected.exp() * (expected - ours)).sum(-1).mean())
        runner.close()
    return results


if __name__ == "__main__":
    print(mean_kl(sys.argv[1]))
