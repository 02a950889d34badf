"""Adapters on the fused runners give peft's answers, whatever they share a batch with."""

import copy

import numpy as np
import pytest
import torch

from tests.support import tiny, tiny_vision
from tests.support.adapters import adapted, loaded_into
from tests.support.driving import cpu_runner, finish, generate, gpu_runner, new_engine, run, submit
from triptych.engine.agreement import relative_errors
from triptych.engine.runner import Feed
from triptych.types import Prompt


def linear_layers(model):
    """Those of the text decoder, and the head."""
    wanted = {*model.get_decoder().modules(), model.lm_head}
    return [name for name, each in model.named_modules() if type(each) is torch.nn.Linear and each in wanted]


def logits_of(runner, prompts, adapters):
    """In one step, for all but each prompt's first token."""
    feeds = []
    for prompt, adapter in zip(prompts, adapters, strict=True):
        runner.cache.reserve(state := runner.cache.new_state(), len(prompt))
        feeds.append(Feed(state, np.array(prompt), len(prompt) - 1, Prompt(prompt), adapter=adapter))
    return runner.forward(feeds).split([feed.logit_rows for feed in feeds])


@torch.no_grad()
def expected_logits(model, prompt):
    return model(input_ids=torch.tensor([prompt])).logits[0, 1:]


@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|save_embedding_layers)")
@pytest.mark.parametrize("name", tiny.DESCRIBED)
def test_every_linear_layer_of_every_family_in_a_mixed_batch(name, tmp_path):
    base = tiny.language_model(name)
    # peft takes the names of a dense layer for those of the experts, where a model has both.
    layers = [each for each in linear_layers(base) if not ("experts" in name and "mlp" in each)]
    models = [
        adapted(base, tmp_path / "0", target_modules="|".join(layers), r=5),
        base,
        adapted(base, tmp_path / "2", 1, target_modules="|".join(layers[1::3]), r=20),
    ]
    prompts = [tiny.words(count, count) for count in (29, 3, 14)]
    for runner in (cpu_runner(copy.deepcopy(base)), gpu_runner(copy.deepcopy(base))):
        adapters = [loaded_into(runner, tmp_path / "0"), None, loaded_into(runner, tmp_path / "2")]
        for model, prompt, logits in zip(models, prompts, logits_of(runner, prompts, adapters), strict=True):
            assert relative_errors(logits, expected_logits(model, prompt)).max() < 1e-3
            assert model is base or relative_errors(logits, expected_logits(base, prompt)).mean() > 0.02
        runner.close()


@pytest.fixture(scope="module")
def base():
    return tiny.language_model("llama")


@pytest.fixture(scope="module")
def runner(base):
    yield (runner := cpu_runner(copy.deepcopy(base)))
    runner.close()


@pytest.mark.filterwarnings("ignore:.*did not match")  # "proj" is only a part of a name
@pytest.mark.parametrize(
    "options",
    [
        {"use_rslora": True},
        {"r": 1, "lora_alpha": 2},
        {"r": 48, "lora_dropout": 0.5, "target_modules": "all-linear"},
        {"rank_pattern": {"q_proj": 3, r"layers\.1\..*v_proj": 17}, "alpha_pattern": {"0.self_attn.v_proj": 40}},
        {"rank_pattern": {"^model.layers.0.self_attn.q_proj": 2}, "alpha_pattern": {"proj": 99}, "use_rslora": True},
        {"layers_to_transform": [1], "target_modules": ["k_proj", "down_proj"]},
    ],
    ids=str,
)
def test_pefts_options_in_a_prompt_longer_than_a_pass(base, runner, tmp_path, options):
    model, prompt = adapted(base, tmp_path, **options), tiny.words(150, 0)
    [logits] = logits_of(runner, [prompt], [loaded_into(runner, tmp_path)])
    assert relative_errors(logits, expected_logits(model, prompt)).max() < 1e-3


def test_on_an_int8_base_only_the_base_is_rounded(base, tmp_path):
    runner, rounded, prompt = cpu_runner(copy.deepcopy(base), "int8"), copy.deepcopy(base), tiny.words(20, 0)
    for name, weight in rounded.named_parameters():
        if weight.ndim == 2:
            weight.data = runner._weights.read(name.removeprefix("model.")).clone()
    model = adapted(rounded, tmp_path, target_modules="all-linear")
    [logits] = logits_of(runner, [prompt], [loaded_into(runner, tmp_path)])
    assert relative_errors(logits, expected_logits(model, prompt)).max() < 0.01
    runner.close()


def test_requests_share_steps_and_never_each_others_prefixes(base, runner, tmp_path):
    models = [base, *(adapted(base, tmp_path / str(seed), seed) for seed in range(3))]
    adapters = [None, *(loaded_into(runner, tmp_path / str(seed)) for seed in range(3))]
    engine, prompt = new_engine(runner, chunk_tokens=96), tiny.words(10, 0) * 4  # it repeats, so there are drafts
    expected = [generate(model, prompt, 30)[0] for model in models]
    assert len(set(map(tuple, expected))) == 4
    for cached in (0, len(prompt) - 1):
        jobs = [submit(engine, prompt, 30, adapter=adapter) for adapter in adapters]
        assert finish(engine) < 35
        assert [(job.listener.tokens, job.listener.cached) for job in jobs] == [(each, cached) for each in expected]
    assert run(engine, prompt, adapter=loaded_into(runner, tmp_path / "0")).cached == len(prompt) - 1
    adapted(base, tmp_path / "0", 9)  # trained further
    assert run(engine, prompt, adapter=loaded_into(runner, tmp_path / "0")).cached == 0


def test_drafts_beams_and_samples_keep_their_adapter(base, runner, tmp_path):
    model, engine, prompt = adapted(base, tmp_path), new_engine(runner), tiny.words(9, 0)
    adapter, likely = loaded_into(runner, tmp_path), dict.fromkeys((5, 6, 7), 20.0)
    job = submit(engine, prompt, 60, adapter=adapter, logit_bias=likely)
    assert finish(engine) < 60
    bias = {(token,): value for token, value in likely.items()}
    assert [job.listener.tokens] == generate(model, prompt, 60, sequence_bias=bias)
    assert run(engine, prompt, adapter=adapter, num_beams=3).choices == generate(model, prompt, num_beams=3)
    assert run(engine, prompt, adapter=adapter, n=2).choices == generate(model, prompt) * 2


@pytest.mark.parametrize("name", ["smolvlm", "mistral3"])
def test_a_picture_at_the_start_is_not_shared_either(name, tmp_path):
    base, prompt = tiny_vision.vision_model(name), tiny_vision.with_picture(name, (), tiny.words(6, 0))
    model = adapted(base, tmp_path, target_modules="|".join(linear_layers(base)[:-1]))
    engine = new_engine(runner := cpu_runner(copy.deepcopy(base)))
    bare, answer = run(engine, prompt), run(engine, prompt, adapter=loaded_into(runner, tmp_path))
    assert [answer.tokens] == generate(model, prompt, **prompt.spans[0].inputs) != [bare.tokens]
    assert answer.cached == 0
    runner.close()


def test_a_step_without_an_adapter_runs_the_plans_own_table(base, runner, tmp_path, monkeypatch):
    adapted(base, tmp_path)
    tables, real_run = [], runner._threads.run
    monkeypatch.setattr(runner._threads, "run", lambda ops, *rest: (tables.append(ops), real_run(ops, *rest)))
    for adapter in (loaded_into(runner, tmp_path), None):
        logits_of(runner, [(5, 6)], [adapter])
    assert len(tables[0]) == len(tables[1]) + 2 * 4  # queries and values, in two layers
    assert tables[1] is runner._plan.ops
