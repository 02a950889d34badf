"""Every type that the gguf package reads runs on the fused runner, and means what that package makes of it."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from tests.support import tiny
from tests.support.gguf_files import AS_IN_GGUF, convert, errors_against, opened, random_blocks, write
from triptych.engine import select
from triptych.engine.select import RunnerOptions, select_runner
from triptych.errors import ModelLoadError
from triptych.models.gguf import quants

QUANTIZED = [kind for kind in Type if quants.is_readable(kind) and kind not in quants.FLOATS]
NARROW = "Q4_0 Q4_1 Q4_K Q5_0 Q5_1 Q5_K Q6_K Q8_0 MXFP4 IQ4_NL IQ4_XS"


def on_fused_runner(path):
    runner = select_runner(opened(path).take_weights(), RunnerOptions())
    assert runner.name == "fused"
    return runner


@pytest.mark.parametrize("kind", QUANTIZED, ids=lambda kind: kind.name)
def test_a_type(kind, tmp_path):
    model = tiny.language_model("llama", intermediate_size=512, num_hidden_layers=1)
    architecture, metadata, tensors = convert(model)
    data = random_blocks(kind, (64, 512))
    model.model.layers[0].mlp.down_proj.weight.data = weights = torch.from_numpy(gguf.dequantize(data, kind))
    tensors["blk.0.ffn_down.weight"] = data, kind
    runner = on_fused_runner(write(tmp_path / "model.gguf", architecture, metadata, tensors))

    name, is_exact = "layers.0.mlp.down_proj.weight", kind in quants.KEPT and not kind.name.startswith("IQ4")
    assert (runner._weights.read(name) - weights).norm() / weights.norm() < (1e-3 if is_exact else 1e-2)
    if kind.name in NARROW.split():
        assert runner._weights.matrices[name].panels.nbytes <= 1.25 * data.nbytes
    assert errors_against(model, runner).median() < 0.03


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, Type.Q5_1) for name in ("llama-biased", "qwen3-experts", "delta-net-and-full", "granite-mamba")),
        ("gpt-oss", Type.MXFP4),
        ("smollm3", Type.BF16),
    ],
)
def test_rows_and_columns_are_put_back_in_order_while_still_in_blocks(name, kind, tmp_path):
    path = write(tmp_path / "model.gguf", *convert(tiny.language_model(name, **AS_IN_GGUF.get(name, {})), kind))
    whole, packed = opened(path, dtype="float32").take_weights().open_tensors(), on_fused_runner(path)._weights
    for name, matrix in packed.matrices.items():
        assert matrix.use.role == "control" or matrix.format.bits == {"Q5_1": 5, "MXFP4": 4, "BF16": 16}[kind.name]
        torch.testing.assert_close(packed.read(name), whole.floats(name), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "kind"), [("llama-biased", Type.Q5_1), ("gpt-oss", Type.MXFP4)])
def test_the_gpus_runner_keeps_the_blocks_too(name, kind, tmp_path, monkeypatch):
    model = tiny.language_model(name, **AS_IN_GGUF.get(name, {}))
    path = write(tmp_path / "model.gguf", *convert(model, kind))
    decoded, stored = opened(path, dtype="float32").take_weights().load_whole(), opened(path).take_weights()
    monkeypatch.setattr(select, "_on_cpu", select.on_gpu)
    runner = select_runner(replace(stored, dtype=torch.float32), RunnerOptions(cache_bytes=1 << 20))
    assert runner._network._tables["embed_tokens"].format == quants.served_format(kind)
    assert errors_against(decoded, runner).median() < 1e-3


def test_gates_and_ups_of_two_types_are_widened(tmp_path):
    model = tiny.language_model("qwen3-experts", **AS_IN_GGUF["qwen3-experts"])
    architecture, metadata, tensors = convert(model, Type.Q8_0)
    tensors["blk.0.ffn_up_exps.weight"] = convert(model, Type.F16)[2]["blk.0.ffn_up_exps.weight"]
    runner = on_fused_runner(write(tmp_path / "model.gguf", architecture, metadata, tensors))
    assert errors_against(model, runner).median() < 0.1


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ((np.zeros((64, 18), np.uint8), Type.Q1_0), "of the type Q1_0"),
        ((np.full((64, 136), 255, np.uint8), Type.Q8_0), "damaged: .*down_proj"),
        (np.full((64, 128), np.nan, np.float16), "damaged: .*down_proj"),
    ],
)
def test_a_tensor_that_cannot_be_decoded_is_named(llama, tmp_path, tensor, cause):
    architecture, metadata, tensors = convert(llama)
    path = write(tmp_path / "model.gguf", architecture, metadata, tensors | {"blk.0.ffn_down.weight": tensor})
    with pytest.raises(ModelLoadError, match=cause):
        on_fused_runner(path)
