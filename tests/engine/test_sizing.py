"""The estimate that is made from a config is close to what a runner then holds."""

import json

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from transformers import AutoTokenizer

from tests.support import gguf_files, tiny, tiny_vision
from tests.support.apps import CHAT
from tests.support.asking import ask, generation_for
from tests.support.checkpoints import REPO, Waiter
from triptych.engine.memory import served_bytes
from triptych.engine.select import RunnerOptions, select_runner
from triptych.errors import InvalidRequestError
from triptych.models import language_model
from triptych.models.names import Source
from triptych.models.packed_linear import PackedLinear
from triptych.settings import read_settings

PRECISIONS = {"float16": {}, "float32": {"dtype": "float32"}, "bfloat16": {"dtype": "bfloat16"}}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(CHAT)


def outlined(name, precision="float16"):
    settings, outlines = read_settings(device="cpu", **PRECISIONS.get(precision, {"quantization": precision})), []
    return language_model.load(Source.of(str(name), True), settings, False, Waiter(), outlines.append), outlines[0]


def in_modules(model):
    packed = [each.in_features * each.out_features for each in model.modules() if isinstance(each, PackedLinear)]
    return 2 * sum(packed) + sum(each.nbytes for each in model.parameters())


def estimated_and_held(name, precision):
    loaded, outline = outlined(name, precision)
    runner = select_runner(loaded.take_weights(), RunnerOptions(precision))
    model = runner.spans._model if runner.name == "fused" else runner._model
    packed = sum(each.panels.nbytes for each in runner._weights.matrices.values()) if runner.name == "fused" else 0
    runner.close()
    return served_bytes(outline), packed + (in_modules(model) if model else 0)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *(("qwen2", precision) for precision in (*PRECISIONS, "int8", "int4")),
        *(("qwen3-experts", "int4"), ("gemma4", "int8"), ("gpt2", "float16"), ("mamba", "float32")),
        *((name, "float16") for name in list(tiny_vision.MODELS)[:2]),
    ],
)
def test_a_checkpoint(name, precision, tmp_path, tokenizer):
    model = tiny_vision.vision_model(name) if name in tiny_vision.MODELS else tiny.language_model(name)
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    estimate, held = estimated_and_held(tmp_path, precision)
    assert estimate == pytest.approx(held, rel=0.15)


@pytest.mark.parametrize("kind", [Type.F32, Type.Q4_0, Type.Q8_0])
def test_a_gguf_file(kind, tmp_path):
    path = gguf_files.write(tmp_path / "a.gguf", *gguf_files.convert(tiny.language_model("llama"), kind))
    estimate, held = estimated_and_held(path, "float16")
    assert estimate == pytest.approx(held, rel=0.1)


def test_mxfp4_experts_are_narrow_on_the_fused_runner_alone(tmp_path, tokenizer):
    (model := tiny.language_model("gpt-oss")).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    plain = {precision: served_bytes(outlined(tmp_path, precision)[1]) for precision in ("float16", "bfloat16")}
    config = json.loads((tmp_path / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    experts = sum(each.numel() for each in model.parameters() if each.ndim == 3)
    assert served_bytes(outlined(tmp_path)[1]) == plain["float16"] - experts * (16 - 4.5) / 8
    assert served_bytes(outlined(tmp_path, "bfloat16")[1]) == plain["bfloat16"]


@pytest.mark.parametrize(
    ("budget", "advice"), [(0.2, "Use --quantization int8"), (0.1, "Use --quantization int4"), (0.01, "smaller model")]
)
def test_a_refusal_names_the_widest_quantization_that_fits_before_any_weights_come(hub, tmp_path, budget, advice):
    (folder := tmp_path / "repo").mkdir()
    shape = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8, "num_attention_heads": 8}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 320} | shape))
    path = gguf_files.write(tmp_path / "a.gguf", *gguf_files.convert(tiny.language_model("llama")))
    gguf_files.opened(path).tokenizer.save_pretrained(folder)
    (folder / "model.safetensors").write_bytes(b"never read")
    hub.publish(REPO, folder)
    with pytest.raises(InvalidRequestError, match=rf"needs 0\.27 GB.*{advice}"):
        ask(generation_for(REPO, memory_budget_gb=budget))
    assert "model.safetensors" not in hub.downloads()
