"""Each family, read from the files that transformers saves, gives that library's logits."""

import inspect

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny, tiny_vision
from tests.support.driving import finish, new_engine, run, stock_runner, submit
from triptych.engine import select
from triptych.engine.agreement import read, relative_errors
from triptych.engine.select import RunnerOptions, select_runner
from triptych.models.tensors.safetensors_files import SafetensorsSource
from triptych.models.tensors.skeleton import build_skeleton
from triptych.models.tensors.stored_model import StoredModel


def from_files(model, folder, precision="float32"):
    def tensors():
        return SafetensorsSource(sorted(folder.glob("*.safetensors")), build_skeleton(type(model), model.config))

    stored = StoredModel(type(model), model.config, model.device, model.dtype, tensors, lambda: pytest.fail("stock"))
    return select_runner(stored, RunnerOptions(precision, cache_bytes=1 << 26))


@torch.inference_mode()
def errors_on_text(model, runner):
    """Past every window, ring and change of rotary scale, in uneven chunks."""
    text = np.array(tiny.words(500, 0))
    state = runner.cache.new_state(len(text) > runner.rope_switch)
    logits = torch.cat([read(runner, [(state, piece)]) for piece in np.split(text, [1, 9, 400, 401, 402])])
    runner.close()
    return relative_errors(logits, model(torch.tensor(text)[None]).logits[0])


@pytest.mark.parametrize("name", tiny.DESCRIBED)
def test_a_text_model(name, tmp_path):
    model = tiny.language_model(name)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert errors_on_text(model, from_files(model, tmp_path)).max() < 2e-4
    assert 1e-3 < errors_on_text(model, from_files(model, tmp_path, "int8")).median() < 0.1
    assert 0.01 < errors_on_text(model, from_files(model, tmp_path, "int4")).median() < 0.6


@pytest.mark.parametrize("runner", ["_on_cpu", "on_gpu", "stock"])
@pytest.mark.parametrize("name", tiny_vision.MODELS)
def test_a_vision_model_with_a_picture_beside_text_and_from_the_cache(name, runner, tmp_path, monkeypatch):
    monkeypatch.setattr(select, "_on_cpu", getattr(select, runner, None))
    model = tiny_vision.vision_model(name)
    model.save_pretrained(tmp_path)
    prompt = tiny_vision.with_picture(name, tiny.words(21, 1), tiny.words(7, 2))
    engine = new_engine(stock_runner(model) if runner == "stock" else from_files(model, tmp_path))
    job, _ = submit(engine, prompt, 6, top_logprobs=0), submit(engine, tiny.words(9, 3), 40)
    finish(engine)

    ids = torch.tensor([[*prompt.token_ids, *job.listener.tokens]])
    marks = {"token_type_ids", "mm_token_type_ids"} & inspect.signature(model.forward).parameters.keys()
    with torch.inference_mode():
        logits = model(ids, **prompt.spans[0].inputs, **dict.fromkeys(marks, (ids == tiny.IMAGE_TOKEN).long())).logits
    expected = logits[0, -7:-1].log_softmax(-1).max(-1)
    again = run(engine, prompt, 6, top_logprobs=0)
    assert again.cached == len(prompt.token_ids) - 1
    for answer in (job.listener, again):
        assert answer.tokens == expected.indices.tolist()
        assert [pick.logprob for pick in answer.picks[0]] == pytest.approx(expected.values.tolist(), abs=2e-4)
    engine.runner.close()


@pytest.mark.parametrize("names", [["lm_head.weight"], ["lm_head.weight", "model.embed_tokens.weight"]])
def test_a_tied_matrix_is_held_once_however_it_was_saved(names, tmp_path):
    model = tiny.language_model("qwen2")
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    save_file(
        {n: t for n, t in tensors.items() if t.shape != model.lm_head.weight.shape or n in names},
        tmp_path / "model.safetensors",
    )
    runner = from_files(model, tmp_path)
    assert "lm_head.weight" not in runner._weights.matrices
    assert errors_on_text(model, runner).max() < 2e-4


def test_mxfp4_experts_stay_four_bits_wide_and_mean_what_transformers_makes_of_them(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = tiny.language_model("gpt-oss")
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, depth, rows = tensors.pop(name).shape
        blocks = tensors[f"{name}_blocks"] = torch.randint(256, (experts, rows, depth // 32, 16), dtype=torch.uint8)
        scales = tensors[f"{name}_scales"] = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales).float()
    save_file(tensors, tmp_path / "model.safetensors")
    runner = from_files(model, tmp_path)
    packed = runner._weights.matrices["layers.0.mlp.experts.down_proj"]
    assert 8 * packed.panels.nbytes == 4.5 * model.model.layers[0].mlp.experts.down_proj.numel()
    assert errors_on_text(model, runner).median() < 0.05


def test_a_step_reads_only_the_experts_that_it_uses(tmp_path):
    model = tiny.language_model("gpt-oss")
    for layer in model.model.layers:
        layer.mlp.router.bias.data[3] = -1000
    model.save_pretrained(tmp_path)
    runner = from_files(model, tmp_path)
    for name, matrix in runner._weights.matrices.items():
        if ".experts." in name:
            np.split(matrix.panels, 6)[3][:] = 255  # not a number
    assert errors_on_text(model, runner).max() < 2e-4
