"""Memory over many loads, bitsandbytes, and generated requests: pip install bitsandbytes schemathesis."""

import shlex
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.apps import CHAT, eventually, launched, spawned

pytestmark = pytest.mark.heavy


def test_twenty_loads_and_unloads_end_where_the_first_did():
    with spawned("--chat-model", CHAT, "--model-timeout", "0.2", "--tabs", "chat") as app:
        process, sizes = psutil.Process(app.process.pid), []
        eventually(lambda: "Unloaded" in app.log())
        for cycle in range(20):
            assert app.chat(max_tokens=2).choices
            loaded = process.memory_info().rss
            eventually(lambda cycle=cycle: app.log().count("Unloaded") == cycle + 2)
            sizes.append(
                eventually(lambda loaded=loaded: (size := process.memory_info().rss) < loaded - 250e6 and size)
            )
        print(f"MB: {sizes[0] / 1e6:.0f} at first, {sizes[-1] / 1e6:.0f} at last, {loaded / 1e6:.0f} loaded")
        assert sizes[-1] - sizes[0] < 100e6


@pytest.mark.parametrize("quantization", ["bnb-4bit", "bnb-8bit"])
def test_bitsandbytes(quantization):
    with launched(quantization=quantization, bnb_4bit_use_double_quant=quantization == "bnb-4bit", tabs="chat") as app:
        assert "Paris" in app.chat("What is the capital of France?").choices[0].message.content


def test_schemathesis_finds_no_server_error(tmp_path):
    # As a public app, it serves only its own models, so no generated name is looked up on the Hub.
    short = tmp_path / "models.toml"
    short.write_text(f"[models.short]\nsource = '{CHAT}'\ndefaults = {{ max_tokens = 4 }}")
    # With no images allowed, no generated URL is fetched either.
    limits = shlex.split("--max-images 0 --max-speech-characters 60 --max-choices 3 --max-beams 3 --cache-gb 0.03")
    flags = ("--config", str(short), "--force-model", "short", "--tabs", "chat", *limits)
    with spawned(*flags, env={"SPACE_ID": "a/b"}) as app:
        checks = shlex.split("--checks not_a_server_error --max-examples 200 --seed 1 --request-timeout 120")
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{app.url}/v1/openapi.json", *checks]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert "Traceback" not in app.log()


WORDS = st.text(max_size=12) | st.sampled_from(["Hello", "<|im_end|>", "<think>", "<tool_call>", "<image>", " ", "\n"])
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{"}}
MESSAGES = st.lists(
    st.fixed_dictionaries({"role": st.sampled_from(["system", "user", "user", "assistant", "tool"]), "content": WORDS})
    | st.sampled_from([{"role": "assistant", "tool_calls": [CALL]}, {"role": "raw", "content": "a"}]),
    min_size=1,
    max_size=4,
)
SHAPES = [
    {},
    {"const": ""},
    {"type": "integer"},
    {"enum": []},
    {"$ref": "#"},
    {"type": "string", "pattern": "^\u00e9+$"},
]
CONFIG = {
    "num_beams": st.integers(1, 3),
    "no_repeat_ngram_size": st.integers(0, 2),
    "suppress_tokens": st.sampled_from([[], [2], list(range(49152))]),
    "eos_token_id": st.sampled_from([[], [0, 28]]),
    "max_length": st.integers(1, 60),
    "length_penalty": st.floats(-10, 10),
}
OPTIONS = {
    "temperature": st.floats(0, 2),
    "top_p": st.floats(0, 1),
    "min_p": st.floats(0, 1),
    "top_k": st.integers(-1, 3),
    "repetition_penalty": st.floats(0.01, 100),
    "frequency_penalty": st.floats(-2, 2),
    "min_tokens": st.integers(0, 9),
    "n": st.integers(1, 3),
    "early_stop_threshold": st.floats(0, 1),
    "stop": st.lists(WORDS, max_size=2),
    "logit_bias": st.dictionaries(st.integers(0, 300).map(str), st.sampled_from([-100, 100]), max_size=2),
    "generation_config": st.fixed_dictionaries({}, optional=CONFIG),
    "response_format": st.sampled_from([{"type": "json_schema", "json_schema": {"schema": each}} for each in SHAPES]),
    "stream": st.booleans(),
}
TOOLS = [{"type": "function", "function": {"name": "f", "strict": True}}]
CHAT_EXTRAS = [{}, {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "required"}, {"logprobs": True, "top_logprobs": 2}]


@settings(max_examples=1000)
@given(MESSAGES, WORDS, st.fixed_dictionaries({}, optional=OPTIONS), st.sampled_from(CHAT_EXTRAS), st.booleans())
def test_no_mix_of_valid_options_is_a_server_error(app, messages, prompt, options, extras, echo):
    """Most of what Schemathesis makes up is refused before it reaches the engine. These get there."""
    completion = app.post("/v1/completions", prompt=prompt, max_tokens=4, echo=echo, logprobs=1, **options)
    for reply in (app.post(messages=messages, **options, **extras), completion):
        assert reply.status_code in (200, 400)
        assert not any(fault in reply.text for fault in ("server_error", ":NaN", "Infinity,"))
