"""A model in memory answers as `generate` would at that moment, whatever has been done to it since the last call."""

import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from torch.nn.utils import prune
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny, tiny_vision
from tests.support.adapters import lora
from tests.support.apps import eventually, user
from tests.support.asking import ask, generation_for
from triptych.models.model_state import is_instrumented

LONG = "Tell me about Paris. " * 40  # more than one chunk of a prompt
PUSH = 5 * torch.randn(64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def pair(saved, pool):
    return AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)


@pytest.fixture
def answer(saved):
    generation = generation_for(str(saved))
    return lambda pair, question="Hi": ask(generation, pair=pair, messages=user(question), temperature=0)


def generated(pair, question="Hi"):
    model, tokenizer = pair
    ids = tokenizer.apply_chat_template(user(question), add_generation_prompt=True, return_tensors="pt").input_ids
    new = model.generate(input_ids=ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
    return tokenizer.decode(new, skip_special_tokens=True)


class Pushed(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.strength = inner, 1.0

    def forward(self, hidden):
        return self.inner(hidden) + self.strength * PUSH


def replacing(target, name, value):
    before = getattr(target, name)
    setattr(target, name, value)
    return lambda: setattr(target, name, before)


def patch_forward(model, _):
    mlp = model.model.layers[0].mlp
    own = mlp.forward
    mlp.forward = functools.wraps(own)(lambda hidden: own(hidden) + PUSH)
    return lambda: delattr(mlp, "forward")


def hook_every_module(model, _):
    def push(module, _, output):
        return output + PUSH if type(module) is type(model.model.layers[0].mlp) else None

    return torch.nn.modules.module.register_module_forward_hook(push).remove


def prune_a_layer(model, _):
    layer = model.model.layers[0].mlp.down_proj
    prune.l1_unstructured(layer, "weight", 0.9)
    return lambda: (layer.weight_mask.fill_(1), prune.remove(layer, "weight"))


def ban_the_answer(model, tokenizer):
    banned = [[token] for token in tokenizer.encode(generated((model, tokenizer)))]
    return replacing(model.generation_config, "bad_words_ids", banned)


# Each makes a change, and gives the means to undo it.
CHANGES = {
    "hook": lambda m, _: m.model.layers[0].register_forward_hook(lambda _, __, out: out + PUSH).remove,
    "pre-hook": lambda m, _: m.model.norm.register_forward_pre_hook(lambda _, given: given[0] + PUSH).remove,
    "hook on the model": lambda m, _: m.register_forward_hook(lambda _, __, out: (out.logits.neg_(), out)[1]).remove,
    "hook on every module": hook_every_module,
    "patched forward": patch_forward,
    "own layer": lambda m, _: replacing(m.model.layers[0], "mlp", Pushed(m.model.layers[0].mlp)),
    "layer without weights": lambda m, _: replacing(m.model.layers[0].mlp, "act_fn", torch.nn.Tanh()),
    "attribute": lambda m, _: replacing(m.model.layers[0].input_layernorm, "variance_epsilon", 100.0),
    "buffer": lambda m, _: replacing(m.model.rotary_emb, "inv_freq", torch.ones(8)),
    "pruning": prune_a_layer,
    "config": lambda m, _: replacing(m.config, "num_hidden_layers", 1),
    "banned tokens": ban_the_answer,
    "biased tokens": lambda m, _: replacing(m.generation_config, "sequence_bias", [[[500], 50.0]]),
    "template": lambda _, t: replacing(t, "chat_template", "Question: {{ messages[0].content }}"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_counts_once_it_is_made_and_until_it_is_undone(pair, answer, change):
    plain = answer(pair)
    undo = CHANGES[change](*pair)
    try:
        assert answer(pair) == generated(pair) != plain
    finally:
        undo()
    assert answer(pair) == generated(pair) == plain


def test_a_hook_meets_its_own_module_and_state_and_only_the_calls_that_generate_makes(pair, answer):
    class Recorder:
        def __init__(self):
            self.calls, self.lock = [], threading.Lock()  # which cannot be copied

        def record(self, module, _, output):
            self.calls.append((module, output.shape))

    pair[0].model.layers[1].register_forward_hook((recorder := Recorder()).record)
    generated(pair, LONG)
    expected, recorder.calls = recorder.calls, []
    answer(pair, LONG)
    assert recorder.calls == expected


def test_the_state_of_an_own_layer_is_read_at_each_call(pair, answer):
    layer = pair[0].model.layers[0]
    layer.mlp, answers = Pushed(layer.mlp), set()
    for layer.mlp.strength in (1.0, -1.0, 0.0):
        answers.add(text := answer(pair))
        assert text == generated(pair)
    assert len(answers) == 3


@pytest.mark.parametrize("family", ["llama", "convolution-and-full", "gemma4", "longrope"])
def test_a_hook_that_steers_one_rows_last_token_under_traffic(pair, answer, family):
    def steer(_, __, output):
        output[0, -1] += PUSH

    sizes = {"vocab_size": 49152} | ({"vocab_size_per_layer_input": 49152} if family == "gemma4" else {})
    pair = tiny.language_model(family, **sizes), pair[1]
    pair[0].model.layers[0].register_forward_hook(steer)
    questions = [LONG, f"{LONG} And Rome?", "Why? " * 9]
    with ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(functools.partial(answer, pair), questions))
    assert answers == [generated(pair, each) for each in questions]


def test_a_hooked_model_in_training_answers_without_dropout_and_stays_in_training(pair, answer):
    model = tiny.language_model("llama", vocab_size=49152, attention_dropout=0.9)
    model.model.layers[0].register_forward_hook(lambda _, __, output: output + PUSH)
    pair = model, pair[1]
    expected = generated(pair)
    model.train().gradient_checkpointing_enable()
    assert answer(pair) == expected
    assert all(module.training for module in model.modules())


def test_training_and_generating_load_nothing_again(pair, answer, opened):
    answer(pair)
    generated(pair)
    ids = torch.tensor([[5, 6, 7]])
    pair[0].train()(ids, labels=ids).loss.backward()
    torch.optim.SGD(pair[0].parameters(), 0.5).step()
    trained = answer(pair)
    pair[0].eval()
    assert (trained, len(opened)) == (generated(pair), 1)


def test_a_hooked_model_is_freed_once_it_is_dropped(saved, pool, answer):
    pair = AutoModelForCausalLM.from_pretrained(saved), AutoTokenizer.from_pretrained(saved)
    pair[0].model.norm.register_forward_hook(lambda *_: None)
    answer(pair)
    weight = weakref.ref(pair[0].lm_head.weight)
    del pair
    eventually(lambda: gc.collect() is not None and weight() is None)


def test_the_libraries_own_hooks_and_wrappers_cost_no_batching():
    models = [
        *map(tiny.language_model, tiny.DESCRIBED | tiny.STOCK_ONLY),
        *map(tiny_vision.vision_model, tiny_vision.MODELS),
    ]
    training = peft.get_peft_model(tiny.language_model("llama"), lora(use_dora=True, modules_to_save=["lm_head"]))
    training.gradient_checkpointing_enable()
    training.enable_input_require_grads()
    training(torch.tensor([[5, 6]]), output_hidden_states=True)
    assert [model.config.model_type for model in (*models, training) if is_instrumented(model)] == []
