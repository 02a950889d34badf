"""Against llama.cpp's own converter and its tokenizers' recorded answers. `LLAMA_CPP` is a folder of its sources."""

import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import torch

from tests.support import tiny
from tests.support.gguf_files import AS_IN_GGUF, byte_tokenizer, errors_against, opened
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models.gguf.header import read_header
from triptych.models.gguf.tokenizer import read_tokenizer

pytestmark = pytest.mark.heavy

# llama.cpp keeps no window for the first two.
FAMILIES = [name for name in tiny.DESCRIBED if name not in ("sliding", "qwen2-sliding")]
# In a process of its own, since the converter brings its own gguf package. Tiny models have no tokenizer to convert.
CONVERT = """
import json, sys
from pathlib import Path
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
import gguf
from conversion import ModelBase, get_model_class

for folder in Path(sys.argv[2]).iterdir():
    kind = get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])
    kind.no_mtp = True
    for name, fuse in (("apart", False), ("fused", True)):
        experts = fuse and gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in gguf.MODEL_TENSORS[kind.model_arch]
        options = {"fuse_qkv": fuse, "fuse_gate_up_exps": experts}
        model = kind(folder, gguf.LlamaFileType.ALL_F32, folder / f"{name}.gguf", **options)
        model = getattr(model, "impl", model)
        values = json.loads(sys.argv[3]).items()
        add = model.gguf_writer.add_key_value
        model.set_vocab = lambda: [add(key, value, gguf.GGUFValueType.get_type(value)) for key, value in values]
        model.write()
"""


AS_PUBLISHED = AS_IN_GGUF | {
    "granite4": {"num_experts_per_tok": 0},
}


def family(name):
    return tiny.language_model(name, **AS_PUBLISHED.get(name, {}))


@pytest.fixture(scope="module")
def sources():
    return Path(os.getenv("LLAMA_CPP") or pytest.skip("set LLAMA_CPP"))


@pytest.fixture(scope="module")
def converted(sources, tmp_path_factory):
    root = tmp_path_factory.mktemp("converted")
    for name in FAMILIES:
        family(name).save_pretrained(root / name)
        # The converter cuts Gemma's embeddings to this many.
        counted = {"model": {"vocab": [0] * tiny.VOCABULARY}, "added_tokens": []}
        (root / name / "tokenizer.json").write_text(json.dumps(counted))
    for config in root.glob("granite*/config.json"):  # as IBM publishes them
        config.write_text(config.read_text().replace("full_attention", "attention"))
    tokenizer = json.dumps(byte_tokenizer(tiny.VOCABULARY))
    subprocess.run([sys.executable, "-c", CONVERT, sources, root, tokenizer], check=True)
    return root


@pytest.mark.parametrize("layout", ["apart", "fused"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_converted_model_gives_the_logits_of_the_original(name, layout, converted):
    model, stored = family(name), opened(converted / name / f"{layout}.gguf", dtype="float32").take_weights()
    runner = select_runner(stored, RunnerOptions("float32"))
    assert runner.name == "fused"
    assert errors_against(model, runner).max() < 1e-3
    with torch.inference_mode():
        ids = torch.tensor([tiny.words(20, 0)])
        torch.testing.assert_close(stored.load_whole()(ids).logits, model(ids).logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "name", ["gemma-4", "gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "refact", "starcoder"]
)
def test_a_tokenizer_gives_the_recorded_tokens(name, sources):
    path = sources / f"models/ggml-vocab-{name}.gguf"
    tokenizer = read_tokenizer(read_header(path, with_tokens=True))
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    expected = [[int(word) for word in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    assert len(expected) > 40
    for text, tokens in zip(texts, expected, strict=False):
        # Where llama.cpp differs from the model's own tokenizer in transformers, the latter is followed.
        if unicodedata.is_normalized("NFC", text):
            assert tokenizer.encode(text, add_special_tokens=False) == tokens
