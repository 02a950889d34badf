"""GGUF by each of its names, from Python and through the API, and with each setting."""

import huggingface_hub
import openai
import pytest
from gguf import GGMLQuantizationType as Type

import triptych
from tests.support.apps import launched
from tests.support.asking import ask, generation_for
from tests.support.checkpoints import DAMAGE, REPO
from tests.support.gguf_files import convert, opened, write
from triptych.errors import InvalidRequestError, ModelLoadError, ModelNotFoundError
from triptych.models.gguf import naming

GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture
def repo(hub, llama, tmp_path):
    (folder := tmp_path / "repo").mkdir()
    (folder / "Q8_0").mkdir()
    write(folder / "tiny-F16.gguf", *convert(llama, Type.F16))
    write(folder / "tiny.q4_0.gguf", *convert(llama, Type.Q4_0))
    write(folder / "Q8_0/tiny-Q8_0.gguf", *convert(llama, Type.Q8_0), split_max_tensors=12)
    for name in ("mmproj-F16.gguf", "tiny-BF16.gguf", "config.json"):
        (folder / name).write_bytes(bytes(10**6))
    hub.publish(REPO, folder)
    return folder


def served(pool):
    return [slot.backend.engine.runner for slot in pool._slots if slot.backend]


def test_a_lone_file_answers_as_the_model_does(path, llama, pool):
    tokenizer = opened(path).tokenizer
    prompt = tokenizer("<|im_start|>user\nHi<|im_end|><|im_start|>", return_tensors="pt").input_ids
    expected = llama.generate(prompt, max_new_tokens=12, do_sample=False, eos_token_id=[0, 2])[0, prompt.shape[1] :]
    reply = triptych.chat("Hi", model=str(path), **GREEDY)
    assert str(reply).strip("\ufffd ") == tokenizer.decode(expected, skip_special_tokens=True).strip("\ufffd ")
    assert [runner.name for runner in served(pool)] == ["fused"]


def test_any_part_names_a_split_model_and_a_missing_part_is_named(path, llama, tmp_path):
    write(tmp_path / "parts.gguf", *convert(llama), split_max_tensors=8, small_first_shard=True)
    parts = sorted(tmp_path.glob("parts-*"))
    answers = {ask(generation_for(str(each)), **GREEDY) for each in (path, parts[0], parts[2])}
    assert len(answers) == 1
    with pytest.raises(ModelLoadError, match=f"is one of {len(parts)} parts"):
        opened(parts[0].rename(tmp_path / "renamed.gguf"))
    with pytest.raises(ModelLoadError, match=f"{parts[0].name} is missing"):
        opened(parts[1])


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (f"{REPO}:F16", ["tiny-F16.gguf"]),
        (f"hf.co/{REPO}:Q4_0", ["tiny.q4_0.gguf"]),
        (f"{REPO}@main:tiny.q4_0.gguf", ["tiny.q4_0.gguf"]),
        (f"{REPO}:q8_0", ["tiny-Q8_0-00001-of-00002.gguf", "tiny-Q8_0-00002-of-00002.gguf"]),
    ],
)
def test_a_tag_downloads_only_its_files_and_only_once(hub, repo, name, files, monkeypatch):
    assert opened(name).config.model_type == "llama"
    assert hub.downloads() == files
    hub.calls.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert (opened(name).config.model_type, hub.calls) == ("llama", [])


def test_a_cut_file_in_the_cache_is_fetched_again(hub, repo):
    opened(f"{REPO}:F16")
    DAMAGE["cut short"](next(hub.cache.rglob("tiny-F16.gguf")))
    opened(f"{REPO}:F16")
    assert hub.downloads() == ["tiny-F16.gguf"] * 2


def test_a_wrong_name_is_told_the_right_ones(hub, repo):
    with pytest.raises(ModelNotFoundError, match=r"no Q4_K_M file. It has: Q8_0, BF16, F16, Q4_0\."):
        opened(f"{REPO}:Q4_K_M")
    with pytest.raises(ModelLoadError, match=f"name one: {REPO}:Q8_0, "):
        opened(REPO)
    with pytest.raises(ModelLoadError, match=f"name one: .*{repo}/tiny-F16.gguf"):
        opened(repo)
    with pytest.raises(ModelNotFoundError, match="no such file"):
        opened("nowhere.gguf")
    with pytest.raises(ModelLoadError, match="only a chat model"):
        triptych.embed("Hi", model=f"{REPO}:F16")
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("Q4_K", ["m.Q4_K.gguf"]),
        ("Q4_K_M", ["m-Q4_K_M.gguf"]),
        ("Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        ("Q2_K", ["m-Q2_K.gguf"]),
        ("Q8_0", ["a_Q8_0.gguf", "b-Q8_0.gguf"]),
        ("Q4", []),
        ("Q5_0", ["m-imatrix-Q5_0.gguf"]),
        ("imatrix.gguf", []),
        ("fp16", ["m-fp16.gguf"]),
    ],
)
def test_a_tag_is_matched_whole(tag, expected):
    stems = "m.Q4_K m-Q4_K_M m-Q4_K_M-00001-of-00002 m-UD-Q4_K_XL m-IQ4_K m-Q2_K m-UD-Q2_K a_Q8_0 b-Q8_0"
    stems += " m-imatrix-Q5_0 imatrix m-fp16 m-fp16.imatrix m-Q6_K-fp16"
    assert naming.matching(tag, [f"{stem}.gguf" for stem in stems.split()]) == expected


def test_the_api_serves_tags_as_models_of_their_own_and_no_visitor_names_a_path(hub, repo, path, pool):
    with launched(chat_model=str(path)) as app:
        for name in (str(path), f"{REPO}:Q4_0", f"{REPO}:q4_0", f"{REPO}:Q8_0"):
            assert app.chat(model=name, **GREEDY).usage.completion_tokens
        assert len(served(pool)) == 3
        with pytest.raises(openai.NotFoundError):
            app.chat(model=str(repo / "tiny-F16.gguf"))
    triptych.unload()
    listed = {model.id: model.capabilities for model in generation_for(str(path)).directory.models()}
    assert all(listed[name].accepts == {"text"} for name in (str(path), f"{REPO}:Q4_0", f"{REPO}:Q8_0"))
    assert f"{REPO}:F16" not in listed

    public = generation_for(str(path), host="0.0.0.0", allow_models=f"{REPO}:Q4*")
    assert ask(public, model=f"{REPO}:Q4_0", trusted=False, **GREEDY)
    with pytest.raises(ModelNotFoundError, match="not served here"):
        ask(public, model=f"{REPO}:Q8_0", trusted=False)


def test_a_file_too_large_is_refused_before_it_is_fetched_with_one_that_fits(hub, repo):
    with pytest.raises(InvalidRequestError, match=f"Use {REPO}:Q8_0, which needs"):
        ask(generation_for(f"{REPO}:F16", memory_budget_gb=0.00016))
    assert hub.downloads() == []
    assert ask(generation_for(f"{REPO}:Q8_0", memory_budget_gb=0.00016), **GREEDY)


@pytest.mark.parametrize(
    ("kind", "settings", "bits"),
    [
        (Type.Q4_0, {}, 4),
        (Type.Q4_0, {"dtype": "float32"}, 32),
        (Type.F16, {}, 16),
        (Type.F16, {"quantization": "int8"}, 8),
        (Type.BF16, {"quantization": "int4"}, 5),  # narrow matrices get a bit more
        (Type.Q8_0, {"dtype": "bfloat16"}, None),
        (Type.Q8_0, {"attn_implementation": "eager"}, None),
    ],
)
def test_a_setting_is_honoured(llama, tmp_path, pool, kind, settings, bits):
    assert ask(generation_for(str(write(tmp_path / "a.gguf", *convert(llama, kind))), **settings), **GREEDY)
    (runner,) = served(pool)
    assert runner.name == ("fused" if bits else "stock")
    assert not bits or runner._weights.matrices["layers.0.mlp.up_proj.weight"].format.bits == bits


@pytest.mark.parametrize(
    ("tag", "settings", "cause"),
    [
        ("Q4_0", {"quantization": "int8"}, "quantized already"),
        ("F16", {"quantization": "bnb-4bit"}, "bnb-4bit cannot apply"),
        ("F16", {"device_map": "auto"}, "--device-map cannot"),
    ],
)
def test_a_setting_is_refused(hub, repo, tag, settings, cause):
    for name in (f"{REPO}:{tag}", repo / naming.matching(tag, hub.repos[REPO])[0]):
        with pytest.raises(ModelLoadError, match=cause):
            opened(name, **settings)
    assert hub.downloads() == []


def test_a_quantized_file_can_draft(llama, path, tmp_path):
    draft = write(tmp_path / "draft.gguf", *convert(llama, Type.Q8_0))
    assert ask(generation_for(str(path), draft_model=str(draft)), **GREEDY) == ask(generation_for(str(path)), **GREEDY)


def test_sampling_defaults_come_from_the_file(llama, tmp_path):
    architecture, metadata, tensors = convert(llama)
    stated = {"general.sampling.temp": 0.7, "general.sampling.top_k": 1}
    path = write(tmp_path / "a.gguf", architecture, metadata | stated, tensors)
    assert opened(path).generation_config.temperature == 0.7
    assert ask(generation_for(str(path)), max_tokens=12, seed=1) == ask(generation_for(str(path)), **GREEDY)


def test_a_files_suppressed_tokens_are_never_written(llama, tmp_path):
    architecture, metadata, tensors = convert(llama)
    kept = metadata["tokenizer.ggml.tokens"].index("x")
    metadata["tokenizer.ggml.suppress_tokens"] = [token for token in range(-1, 300) if token != kept]
    path = write(tmp_path / "suppressing.gguf", architecture, metadata, tensors)
    assert ask(generation_for(str(path)), temperature=1) == "xxxxxx"
