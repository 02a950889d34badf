"""Each model's own settings and defaults, beside the flags."""

import json

import pytest
from gguf import GGMLQuantizationType as Type
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny
from tests.support.apps import user
from tests.support.asking import ask, generated, generation_for, prompt_of, state, status
from tests.support.gguf_files import convert, write
from triptych.errors import ContextLengthError, ModelLoadError
from triptych.streams.stream import Stream


@pytest.fixture
def configured(tmp_path):
    def configured(source, flags=None, **tables):
        text = "".join(f"[models.{name}]\nsource = '{source}'\n{lines}\n" for name, lines in tables.items())
        (tmp_path / "models.toml").write_text(text)
        return generation_for(**{"model": None, "config": tmp_path / "models.toml"} | (flags or {}))

    return configured


@pytest.fixture
def stock_only(folder):
    tiny.language_model("gpt2", vocab_size=49152).save_pretrained(model := folder("gpt2"))
    return model


def sizes(pool):
    return {slot.entry.name: slot.nbytes for slot in pool._slots}


def test_a_table_overrules_the_flags_for_its_model_alone(folder, configured, pool):
    tables = {
        "usual": "",
        "half": "quantization = 'none'",
        "whole": "dtype = 'float32'",
        "short": "context_length = 50",
    }
    generation = configured(model := folder(), {"quantization": "int8", "context_length": 99}, **tables)
    answers = {name: ask(generation, model=name, temperature=0) for name in tables}
    assert answers["whole"] == generated(
        *(each.from_pretrained(model) for each in (AutoModelForCausalLM, AutoTokenizer))
    )
    size = sizes(pool)
    assert 1.5 * size["usual"] < size["half"] < size["whole"] / 1.5
    assert [status(generation, name).context_length for name in tables] == [99, 99, 99, 50]
    assert ask(generation, model="usual", messages=user("Hi " * 40))
    with pytest.raises(ContextLengthError):
        ask(generation, model="short", messages=user("Hi " * 40))


def test_a_second_model_that_cannot_have_the_flags_quantization_loads_without(folder, stock_only, opened, caplog):
    generation = generation_for(first := folder(), quantization="int8")
    assert ask(generation)
    assert ask(generation, model=stock_only, seed=1) == ask(generation, model=stock_only, seed=1) != ""
    assert [status(generation, name).runner for name in (first, stock_only)] == ["fused", "stock"]
    assert f"{stock_only} cannot have --quantization int8; loading it without" in caplog.text
    assert opened == [first, stock_only, stock_only]


def test_a_quantized_gguf_file_may_be_the_second_model(folder, tmp_path):
    file = str(write(tmp_path / "a.gguf", *convert(tiny.language_model("llama", vocab_size=320), Type.Q4_0)))
    generation = generation_for(folder(), quantization="int8")
    ask(generation, model=file)
    assert status(generation, file).runner == "fused"


def test_a_quantization_that_is_meant_for_a_model_is_refused_though_it_is_loaded_without(
    folder, stock_only, configured
):
    flags = {"model": folder(), "quantization": "int8"}
    generation = configured(stock_only, flags, lenient="", strict="quantization = 'int8'")
    assert ask(generation, model="lenient")
    for asked, name in ((generation, "strict"), (generation_for(stock_only, quantization="int8"), "default")):
        with pytest.raises(ModelLoadError, match="int8 needs the fused runner"):
            ask(asked, model=name)
    assert (state(generation, "lenient"), state(generation, "strict")) == ("ready", "failed")


def test_a_dtype_that_embeddings_cannot_have_is_refused(folder, configured):
    generation = configured(folder(), vectors="kind = 'embedding'\ndtype = 'float16'")
    with pytest.raises(ModelLoadError, match="in float32"):
        generation._lease(generation.catalog.roles["embedding_model"], Stream())


def test_defaults_reach_the_template_and_the_grammar(folder, configured):
    lines = """chat_template = '{{ messages[-1].content }} {{ mood }} {{ enable_thinking }}'
    [models.a.defaults]
    reasoning_effort = 'none'
    chat_template_kwargs = { mood = 'calm' }
    response_format = { type = 'json_schema', json_schema = { schema = { enum = [17] } } }"""
    generation = configured(folder(), {"model": "a"}, a=lines)
    assert prompt_of(generation, response_format={"type": "text"}) == "Hi calm False"
    assert json.loads(ask(generation)) == 17
    assert "17" not in ask(generation, response_format={"type": "text"}, temperature=0)
