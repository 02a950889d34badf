"""With no flag, a model gets the fastest weights that fit, and none is refused that `none` would load."""

from dataclasses import replace

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny, tiny_vision
from tests.support.apps import CHAT, launched
from tests.support.asking import ask, generated, generation_for, status
from tests.support.checkpoints import REPO, Waiter
from tests.support.gguf_files import convert, write
from triptych.engine import select
from triptych.engine.families.description import UnsupportedError
from triptych.engine.memory import served_bytes
from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.models import hardware, language_model
from triptych.models.names import Source
from triptych.serving.catalog import in_memory
from triptych.settings import read_settings
from triptych.streams.stream import Caller, Stream


def by_default(model, **settings):
    return Generation(read_settings(chat_model=str(model), device="cpu", **settings))


def chosen(generation, name="default"):
    found = generation.load(name, Stream(Caller(trusted=True)), "chat_model")
    return found.runner, found.quantization


def outline_of(model):
    outlines = []
    language_model.load(Source.of(model, True), read_settings(device="cpu"), False, Waiter(), outlines.append)
    return outlines[0]


def gigabytes(model, quantization):
    return served_bytes(replace(outline_of(model), quantization=quantization)) / 1e9


def test_a_cpu_gets_int8_and_the_listings_say_so(folder):
    with launched(chat_model=(model := folder()), tabs="chat", quantization=read_settings().quantization) as app:
        app.chat()
        assert app.http.get(f"/v1/models/{model}").json()["quantization"] == "int8"
        assert app.http.get("/v1/models?state=ready").json()["data"][0]["quantization"] == "int8"
        for route in ("/api/tags", "/api/ps"):
            assert app.http.get(route).json()["models"][0]["details"]["quantization_level"] == "INT8"


def test_it_is_the_int8_that_the_flag_gives_and_is_counted_as_that(folder, pool):
    model, options = folder(), {"seed": 1, "max_tokens": 30}
    assert ask(by_default(model), **options) == ask(generation_for(model, quantization="int8"), **options)
    assert len({slot.nbytes for slot in pool._slots}) == 1


def test_int4_where_only_that_fits_and_a_refusal_where_nothing_does(folder, hub, tmp_path):
    narrow, wide = (gigabytes(model := folder(each), each) for each in ("int4", "int8"))
    assert chosen(by_default(model, memory_budget_gb=(narrow + wide) / 2)) == ("fused", "int4")
    hub.publish(REPO, tmp_path / "int4")
    with pytest.raises(InvalidRequestError, match="Choose a smaller model"):
        chosen(by_default(REPO, memory_budget_gb=0.9 * narrow))
    assert "model.safetensors" not in hub.downloads()


@pytest.mark.parametrize(
    ("name", "changes", "settings", "runner"),
    [
        ("gpt2", {}, {}, "stock"),
        ("llama", {"intermediate_size": 100}, {}, "stock"),
        ("llama", {"hidden_act": "gelu"}, {}, "stock"),
        ("llama", {}, {"attn_implementation": "eager"}, "stock"),
        ("llama", {}, {"dtype": "bfloat16"}, "stock"),
        ("llama", {}, {"dtype": "float16"}, "fused"),
        ("llama", {}, {"dtype": "float32"}, "fused"),
        ("llama", {}, {"device_map": "auto"}, "fused"),
    ],
)
def test_what_cannot_or_must_not_be_quantized_is_as_with_none(folder, pool, name, changes, settings, runner):
    tiny.language_model(name, vocab_size=49152, **changes).save_pretrained(model := folder())
    assert chosen(generation := by_default(model, **settings)) == (runner, "none")
    assert ask(generation, seed=1) == ask(generation_for(model, **settings), seed=1)
    assert len({slot.nbytes for slot in pool._slots}) == 1


@pytest.mark.parametrize(("failures", "runner"), [(1, "fused"), (2, "stock")])
def test_a_failed_proof_falls_back_to_none_if_that_fits(folder, monkeypatch, failures, runner):
    def prove(*_):
        if len(tried) < failures:
            tried.append(1)
            raise UnsupportedError("its logits differ")

    tried = []
    monkeypatch.setattr(select, "prove", prove)
    assert chosen(by_default(folder())) == (runner, "none")
    tried.clear()
    model = folder("large")
    with pytest.raises(InvalidRequestError, match="Choose a smaller model"):
        chosen(by_default(model, memory_budget_gb=0.9 * gigabytes(model, "none")))


@pytest.mark.parametrize(
    ("name", "kind", "listed"),
    [("a.gguf", Type.Q4_0, "Q4_0"), ("a-Q8_0.gguf", Type.Q8_0, "Q8_0"), ("a-F32.gguf", Type.F32, "none")],
)
def test_a_gguf_file_keeps_its_own(pool, tmp_path, name, kind, listed):
    file = write(tmp_path / name, *convert(tiny.language_model("llama", vocab_size=320), kind))
    assert chosen(by_default(file)) == ("fused", listed)


def test_a_pair_in_memory_is_used_as_it_is_without_a_warning(saved, pool, caplog):
    pair = tuple(each.from_pretrained(saved) for each in (AutoModelForCausalLM, AutoTokenizer))
    assert ask(generation := by_default(saved), pair=pair, temperature=0) == generated(*pair)
    assert generation.directory.status(in_memory(pair)).quantization == "none"
    assert "--quantization" not in caplog.text


@pytest.mark.parametrize("modules_to_save", [None, ["norm"]])  # the second cannot share its base
def test_an_adapter_and_a_draft_model(folder, tmp_path, modules_to_save):
    config = LoraConfig(target_modules=["q_proj"], init_lora_weights=False, modules_to_save=modules_to_save)
    get_peft_model(AutoModelForCausalLM.from_pretrained(folder()), config).save_pretrained(tmp_path / "lora")
    generation = by_default(tmp_path / "lora", draft_model=folder("draft"))
    assert ask(generation, min_tokens=6)
    assert status(generation, "default").quantization == "int8"


def test_a_vision_model(pool, tmp_path):
    tiny_vision.vision_model(next(iter(tiny_vision.MODELS))).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(CHAT).save_pretrained(tmp_path)
    assert chosen(by_default(tmp_path)) == ("fused", "int8")


def test_a_table_may_ask_for_it_and_its_dtype_is_honoured(folder, tmp_path):
    tables = {"usual": "quantization = 'auto'", "whole": "quantization = 'auto'\ndtype = 'float32'"}
    text = "".join(f"[models.{name}]\nsource = '{folder(name)}'\n{lines}\n" for name, lines in tables.items())
    (tmp_path / "models.toml").write_text(text)
    generation = generation_for("usual", config=tmp_path / "models.toml")
    assert [chosen(generation, name)[1] for name in tables] == ["int8", "none"]


@pytest.mark.parametrize(
    ("device", "triton", "fitting", "expected"),
    [
        *(("cuda", True, each, each) for each in ("none", "int8", "int4")),
        *(("cuda", False, "int8", "none"), ("mps", True, "int8", "none"), ("zerogpu", True, "int8", "none")),
    ],
)
def test_a_gpu_gets_the_widest_that_fits_and_that_it_has_kernels_for(
    saved, monkeypatch, device, triton, fitting, expected
):
    from triptych.engine.auto_quantization import choose

    outline = replace(outline_of(str(saved)), device=torch.device(device.replace("zerogpu", "cuda")))
    monkeypatch.setattr(hardware, "choose_device", lambda _: outline.device)
    monkeypatch.setattr(hardware, "HAS_TRITON", triton)
    monkeypatch.setattr(hardware, "on_zerogpu", lambda: device == "zerogpu")
    budget = 1.01 * served_bytes(replace(outline, quantization=fitting)) / 1e9
    assert choose(outline, read_settings(memory_budget_gb=budget)) == expected


def test_a_pull_allows_for_what_a_load_would_choose(folder, hub, tmp_path):
    tiny.language_model("gpt2", vocab_size=49152).save_pretrained(folder("stock"))
    generation = by_default(model := folder(), memory_budget_gb=gigabytes(model, "int8"))
    hub.publish("a/fused", tmp_path / "model")
    hub.publish("a/stock", tmp_path / "stock")
    generation.pull("a/fused", stream := Stream())
    assert list(stream)
    with pytest.raises(InvalidRequestError, match="memory budget"):
        generation.pull("a/stock", Stream())
