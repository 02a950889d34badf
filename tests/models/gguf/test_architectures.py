"""A model read from GGUF gives the logits of the one that was converted, or is refused with the cause."""

import numpy as np
import pytest
import torch

from tests.support import tiny
from tests.support.gguf_files import AS_IN_GGUF, convert, errors_against, opened, write
from triptych.engine.select import RunnerOptions, select_runner
from triptych.errors import ModelLoadError

FAMILIES = (
    *("llama-biased", "mistral", "qwen2", "qwen3", "smollm3", "granite", "longrope", "sliding-and-full"),
    *("qwen3-experts", "gpt-oss", "delta-net-and-full", "granite-experts", "mixtral", "granite-mamba-experts"),
)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_on_both_runners(name, tmp_path):
    model = tiny.language_model(name, **AS_IN_GGUF.get(name, {}))
    stored = opened(write(tmp_path / "model.gguf", *convert(model)), dtype="float32").take_weights()
    fused, stock = (select_runner(stored, RunnerOptions("float32", stock_for=reason)) for reason in ("", "a test"))
    assert (fused.name, stock.name) == ("fused", "stock")
    assert errors_against(model, fused).max() < 1e-3
    with torch.inference_mode():
        ids = torch.tensor([tiny.words(50, 0)])
        torch.testing.assert_close(stored.load_whole()(ids).logits, model(ids).logits, atol=1e-3, rtol=1e-3)


def test_matrices_that_a_file_joins_are_taken_apart(llama, tmp_path):
    architecture, metadata, tensors = convert(llama)
    parts = [tensors.pop(f"blk.1.attn_{each}.weight")[0] for each in "qkv"]
    path = write(
        tmp_path / "a.gguf", architecture, metadata, tensors | {"blk.1.attn_qkv.weight": np.concatenate(parts)}
    )
    assert errors_against(llama, select_runner(opened(path).take_weights(), RunnerOptions("float32"))).max() < 1e-3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"general.architecture": "bloom"}, "architecture 'bloom'.*only for .*llama"),
        ({"general.type": "adapter"}, "of the type 'adapter'"),
        ({"llama.pooling_type": 1}, "embedding or ranking model"),
        ({"llama.expert_count": 8, "llama.expert_used_count": 2}, r"has no tensor blk\.0\.ffn_gate_inp"),
        ({"llama.context_length": None}, r"does not state its llama\.context_length"),
        ({"llama.block_count": 2**30}, "too few tensors"),
        ({"llama.block_count": 3}, r"has no tensor blk\.2\."),
        ({"llama.block_count": 1}, r"has a tensor blk\.1\..*no place"),
        ({"llama.attention.head_count_kv": 4}, r"attn_k\.weight in the shape \(32, 64\).*\(64, 64\)"),
        ({"tokenizer.ggml.tokens": None}, "holds no tokenizer"),
        ({"tokenizer.ggml.model": "rwkv"}, "tokenizer of the kind 'rwkv'"),
        ({"tokenizer.ggml.pre": "novel"}, "splits text.*'novel'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(llama, tmp_path, changes, cause):
    architecture, metadata, tensors = convert(llama)
    metadata |= changes
    path = write(tmp_path / "odd.gguf", metadata.pop("general.architecture", architecture), metadata, tensors)
    with pytest.raises(ModelLoadError, match=rf"odd\.gguf could not be loaded: .*{cause}"):
        opened(path)
