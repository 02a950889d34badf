"""Weights in a format that cannot be read here are refused before they are downloaded."""

import json
import re
from importlib.util import find_spec

import pytest

from tests.support.asking import generation_for
from tests.support.checkpoints import REPO
from triptych.errors import ModelLoadError
from triptych.streams.stream import Stream

MLX = {"group_size": 64, "bits": 4}


def method(name, **others):
    return {"quantization_config": {"quant_method": name, **others}}


def unless_installed(package, *values):
    return pytest.param(*values, marks=pytest.mark.skipif(bool(find_spec(package)), reason=f"{package} can read it"))


def refusal(hub, action, role="chat_model"):
    generation = generation_for("a/b")
    with pytest.raises(ModelLoadError) as caught:
        generation.pull(REPO, Stream()) if action == "pull" else generation.load(REPO, Stream(), role)
    assert not [name for name in hub.downloads() if name.endswith(".safetensors")]
    return str(caught.value)


@pytest.mark.parametrize("action", ["load", "pull"])
@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"quantization": MLX}, "for MLX"),
        ({"quantization": MLX, "quantization_config": MLX, "model_type": "of_next_year"}, "for MLX"),
        unless_installed("gptqmodel", method("awq", bits=4), "with awq, which cannot run here.*gptqmodel"),
        unless_installed("gptqmodel", method("gptq", bits=4), "with gptq, which cannot run here"),
        unless_installed("compressed_tensors", method("compressed-tensors"), "pip install compressed-tensors"),
        unless_installed("bitsandbytes", {"quantization_config": {"load_in_4bit": True}}, "with bitsandbytes"),
        (method("exl3"), "with exl3, which transformers cannot read"),
        ({"text_config": method("modelopt")}, "with modelopt"),
    ],
)
def test_a_language_model(hub, files, action, stated, cause):
    hub.repos[REPO]["config.json"] = json.dumps({"model_type": "llama"} | stated).encode()
    assert re.search(f"{cause}.*Name the original", refusal(hub, action))


def test_an_embedding_model(hub, files):
    hub.repos[REPO]["config.json"] = json.dumps({"model_type": "bert", "vocab_size": 9, "quantization": MLX}).encode()
    assert "MLX" in refusal(hub, "load", "embedding_model")


def test_a_format_that_only_a_file_of_its_own_names(hub, files):
    hub.repos[REPO]["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "FP8"}}'
    assert "ModelOpt" in refusal(hub, "load")


@pytest.mark.parametrize("stated", [method("fp8"), method("mxfp4")])
def test_formats_that_are_read_are_pulled(hub, files, stated):
    hub.repos[REPO]["config.json"] = json.dumps({"model_type": "llama"} | stated).encode()
    generation_for("a/b").pull(REPO, stream := Stream())
    assert list(stream)
    assert len(list(hub.cache.rglob("*.safetensors"))) == 2
