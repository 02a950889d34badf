"""Whatever peft saved, a folder's log-probabilities are those of the model that it was saved from."""

import json

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

import triptych
from tests.support import tiny, tiny_pictures, tiny_sound
from tests.support.adapters import lora
from tests.support.asking import generation_for, status
from triptych.engine import select
from triptych.errors import ModelLoadError
from triptych.library import shared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore::RuntimeWarning:peft")
SIZE = 273  # as many as the tokenizer has
ENDS = ["embed_tokens", "lm_head"]
KINDS = {
    "embeddings": lora(target_modules=["embed_tokens", "q_proj"]),
    "head": lora(target_modules=["lm_head"]),
    "both ends": lora(target_modules=ENDS),
    "both ends, kept tied": lora(target_modules=["embed_tokens"], ensure_weight_tying=True),
    "DoRA on the head": lora(target_modules=["lm_head", "v_proj"], use_dora=True),
    "DoRA on the embeddings": lora(target_modules=["embed_tokens"], use_dora=True),
    "rsLoRA with ranks": lora(target_modules=[*ENDS, "q_proj"], use_rslora=True, rank_pattern={"embed_tokens": 3}),
    "saved embeddings": lora(modules_to_save=["embed_tokens"]),
    "saved head": lora(modules_to_save=["lm_head"]),
    "saved ends, kept tied": lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "trainable tokens": lora(trainable_token_indices=list(range(60, 90))),
    "trained biases": lora(bias="all"),
    "own biases": lora(target_modules=["q_proj", "o_proj"], lora_bias=True),  # o_proj has none to merge into
    "IA3": peft.IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]),
}
RUNNERS = {"cpu": {"dtype": "float32"}, "stock": {"dtype": "float32", "attn_implementation": "eager"}}
RUNNERS |= {"gpu": RUNNERS["cpu"], "auto": {"quantization": "auto"}}
ON_EVERY_RUNNER = ("embeddings", "DoRA on the head", "trainable tokens", "own biases")
CASES = [(kind, "qwen2", True, "cpu") for kind in KINDS]
CASES += [(kind, "qwen2", False, "cpu") for kind in ("both ends", "saved head", "trainable tokens")]
CASES += [(kind, "sliding-and-full", True, "cpu") for kind in ("both ends", "trainable tokens")]  # scaled embeddings
CASES += [(kind, "qwen2", True, runner) for kind in ON_EVERY_RUNNER for runner in ("stock", "gpu", "auto")]


@pytest.fixture
def served(tmp_path, monkeypatch, pool):
    """Makes `triptych.chat` answer with the adapter."""

    def served(runner="cpu"):
        if runner == "gpu":
            monkeypatch.setattr(select, "_on_cpu", select.on_gpu)
        monkeypatch.setattr(shared, "_shared", generation := generation_for(str(tmp_path / "own"), **RUNNERS[runner]))
        return generation

    return served


def saved_base(folder, family="qwen2", tied=True):
    tiny.language_model(family, vocab_size=SIZE, tie_word_embeddings=tied).save_pretrained(folder / "base")
    tokenizer = tiny_sound.save_tokenizer(folder / "base", tiny_sound.template())
    return AutoModelForCausalLM.from_pretrained(folder / "base"), tokenizer


def trained(base, config, folder, **saving):
    torch.manual_seed(0)
    model = peft.get_peft_model(base, type(config).from_peft_type(**config.to_dict()))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder / "own", **saving)
    return model.eval()


def assert_answers_as(model, tokenizer, question="Why not?", tolerance=0.002):
    ids = tokenizer(f"<|im_start|>user\n{question}<|im_end|><|im_start|>assistant\n", return_tensors="pt").input_ids
    reply = triptych.chat(question, temperature=0, max_tokens=1, logprobs=True, top_logprobs=10)
    expected = model(input_ids=ids).logits[0, -1].log_softmax(-1).topk(10).values
    assert [each.logprob for each in reply.logprobs[0].top] == pytest.approx(expected.tolist(), abs=tolerance)


@pytest.mark.parametrize(("kind", "family", "tied", "runner"), CASES)
def test_every_kind(kind, family, tied, runner, tmp_path, served):
    base, tokenizer = saved_base(tmp_path, family, tied)
    model, generation = trained(base, KINDS[kind], tmp_path), served(runner)
    assert_answers_as(model, tokenizer, tolerance=0.3 if runner == "auto" else 0.002)
    is_stock = runner == "stock" or kind == "own biases"
    assert status(generation, "default").runner == ("stock" if is_stock else "fused")


@pytest.mark.parametrize(
    ("config", "tied", "rows", "runner"),
    [
        (lora(), True, SIZE + 2, "cpu"),
        (lora(), False, 320, "stock"),
        (KINDS["both ends"], True, SIZE + 2, "auto"),
        (lora(modules_to_save=ENDS), False, 320, "gpu"),
        (lora(trainable_token_indices=[SIZE, SIZE + 1]), True, SIZE + 2, "cpu"),
    ],
    ids=["plain", "padded", "adapted ends", "saved ends", "trainable tokens"],
)
def test_added_tokens(config, tied, rows, runner, tmp_path, served):
    base, tokenizer = saved_base(tmp_path, tied=tied)
    tokenizer.add_tokens(["<ticket>", "<urgent>"])
    tokenizer.save_pretrained(tmp_path / "own")
    base.resize_token_embeddings(rows, mean_resizing=False)
    model = trained(base, config, tmp_path)
    served(runner)
    assert_answers_as(model, tokenizer, "<ticket>Why?<urgent>", 0.3 if runner == "auto" else 0.002)
    assert str(triptych.chat("Hi", max_tokens=1, temperature=0, logit_bias={SIZE + 1: 100})) == "<urgent>"


def test_added_tokens_whose_embeddings_were_not_saved(tmp_path, served):
    base, tokenizer = saved_base(tmp_path)
    tokenizer.add_tokens(["<ticket>"])
    tokenizer.save_pretrained(tmp_path / "own")
    trained(base, lora(task_type="CAUSAL_LM"), tmp_path)
    served()
    assert_answers_as(peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "own"), tokenizer, "<ticket>Why?")


@pytest.mark.parametrize("use_dora", [False, True], ids=["shared", "merged"])
def test_a_folder_that_also_holds_the_bases_config(use_dora, tmp_path, served):
    base, tokenizer = saved_base(tmp_path)
    base.config.save_pretrained(tmp_path / "own")
    model = trained(base, lora(use_dora=use_dora), tmp_path)
    served()
    assert_answers_as(model, tokenizer)


def whole_and_adapter(folder):
    """Its whole weights are not those of the base that its adapter names."""
    base, tokenizer = saved_base(folder)
    other = AutoModelForCausalLM.from_pretrained(folder / "base")
    other.model.norm.weight.data *= 2
    other.save_pretrained(folder / "own")
    tokenizer.save_pretrained(folder / "own")
    return trained(base, lora(), folder), tokenizer


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_folder_that_also_holds_a_whole_model(runner, tmp_path, served):
    _, tokenizer = whole_and_adapter(tmp_path)
    model, generation = AutoModelForCausalLM.from_pretrained(tmp_path / "own"), served(runner)
    assert_answers_as(model, tokenizer, tolerance=0.02 if runner == "auto" else 0.002)
    assert status(generation, "default").runner == "stock"


@pytest.mark.parametrize("runner", ["cpu", "stock"])
def test_a_repository_that_also_holds_a_whole_model(runner, tmp_path, hub, monkeypatch, pool):
    on_named_base, tokenizer = whole_and_adapter(tmp_path)
    file = tmp_path / "own" / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": "org/base"}))
    for name in ("base", "own"):
        hub.publish(f"org/{name}", tmp_path / name)
    monkeypatch.setattr(shared, "_shared", generation_for("org/own", **RUNNERS[runner]))
    assert_answers_as(on_named_base, tokenizer)
    assert hub.downloads().count("model.safetensors") == 1


def test_a_whole_model_with_half_an_adapter_is_refused(tmp_path, served):
    whole_and_adapter(tmp_path)
    (tmp_path / "own" / "adapter_model.safetensors").unlink()
    served()
    with pytest.raises(ModelLoadError, match="no adapter_model"):
        triptych.chat("Hi")


def test_one_that_was_trained_on_a_vision_models_text_part(tmp_path, served):
    whole = tiny_pictures.lfm2_vl(tmp_path / "base")
    text = AutoModelForCausalLM.from_config(whole.config.text_config)
    text.model, text.lm_head, text.name_or_path = whole.model.language_model, whole.lm_head, str(tmp_path / "base")
    model = trained(text, lora(use_dora=True, target_modules=["w1", "w2"]), tmp_path, save_embedding_layers=False)
    served()
    assert_answers_as(model, tiny_sound.save_tokenizer(tmp_path))


@pytest.mark.parametrize(
    ("config", "changes", "cause"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4), {}, "adds to the prompt"),
        (lora(), {"task_type": "SEQ_CLS"}, "not to write text"),
        (lora(use_dora=True), {"layers_to_transform": [0]}, "has no place for its model.layers.1"),
        (lora(use_dora=True), {"r": 4}, "is for another base"),
    ],
    ids=["prompt", "classifier", "other layers", "other rank"],
)
def test_one_that_would_be_left_out_is_refused(config, changes, cause, tmp_path, served):
    trained(saved_base(tmp_path)[0], config, tmp_path)
    file = tmp_path / "own" / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    served()
    with pytest.raises(ModelLoadError, match=cause):
        triptych.chat("Hi")
