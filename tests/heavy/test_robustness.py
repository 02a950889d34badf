"""Memory over many loads, bitsandbytes, and generated requests: pip install bitsandbytes schemathesis."""

import json
import re
import shlex
import subprocess
import sys

import jsonschema
import psutil
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.support.apps import CHAT, events_of, eventually, launched, spawned

pytestmark = pytest.mark.heavy


def test_twenty_loads_and_unloads_end_where_the_first_did():
    with spawned("--chat-model", CHAT, "--model-timeout", "0.2", "--tabs", "chat") as app:
        process, sizes, loaded = psutil.Process(app.process.pid), [], 0
        eventually(lambda: "Unloaded" in app.log())
        for cycle in range(20):
            assert app.chat(max_tokens=2).choices
            loaded = max(loaded, process.memory_info().rss)  # on a busy machine it may be unloaded already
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
        # Were everything refused, there would be no server error either.
        assert float(re.search(r"^triptych_completion_tokens_total (.*)", app.http.get("/metrics").text, re.M)[1]) > 0


WORDS = st.text(max_size=12) | st.sampled_from(["Hello", "<|im_end|>", "<think>", "<tool_call>", "<image>", " ", "\n"])
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{"}}
MESSAGES = st.lists(
    st.fixed_dictionaries({"role": st.sampled_from(["system", "user", "user", "assistant", "tool"]), "content": WORDS})
    | st.sampled_from([{"role": "assistant", "tool_calls": [CALL]}, {"role": "raw", "content": "a"}]),
    min_size=1,
    max_size=4,
)
SHAPES = [{}, {"const": ""}, {"type": "integer"}, {"type": "string", "pattern": "^\u00e9+$"}]
IMPOSSIBLE_SHAPES = [{"enum": []}, {"$ref": "#"}]
EVERY_TOKEN = list(range(49152))
MOST_TOKENS = 4
CONFIG = {
    "num_beams": st.integers(1, 3),
    "no_repeat_ngram_size": st.integers(0, 2),
    "suppress_tokens": st.sampled_from([[], [2], EVERY_TOKEN]),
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
    "response_format": st.sampled_from(
        [{"type": "json_schema", "json_schema": {"schema": each}} for each in SHAPES + IMPOSSIBLE_SHAPES]
    ),
    "stream": st.booleans(),
}
TOOLS = [{"type": "function", "function": {"name": "f", "strict": True}}]
CHAT_EXTRAS = [{}, {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "required"}, {"logprobs": True, "top_logprobs": 2}]


def schema_of(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema")


def is_bound(body):
    return "response_format" in body or "tools" in body  # the tool is strict


def begun_answer(body):
    last = body.get("messages", [{"role": "user"}])[-1]
    return last.get("content", "") if last["role"] == "assistant" and last.get("content") != "<think>" else ""


def params_at_fault(body):
    """Those of which the request must be refused for one. None stands for an error that names no field."""
    config, messages = body.get("generation_config", {}), body.get("messages", [{"role": "user"}])
    beams = config.get("num_beams", 1)
    # An endless schema compiles, and leaves the model its tools.
    impossible = schema_of(body) in IMPOSSIBLE_SHAPES[: 1 if "tools" in body else None]
    faults = {
        "generation_config.num_beams": beams > 1 and body.get("temperature", 0) > 0,
        "n": 1 < beams < body.get("n", 1),
        "messages": any(message["role"] == "raw" for message in messages[:-1])
        or (messages == [{"role": "assistant", "content": ""}] and "tools" not in body)
        or ("tools" in body and begun_answer(body) and (schema_of(body) is None or "tool_choice" in body)),
        "response_format": impossible,
        None: config.get("suppress_tokens") == EVERY_TOKEN or impossible,
    }
    return {param for param, at_fault in faults.items() if at_fault}


def may_reach_a_dead_end(body):
    """Whether a grammar and a ban can leave no token between them, which depends on what the model writes."""
    config = body.get("generation_config", {})
    bans = config.get("no_repeat_ngram_size") or config.get("suppress_tokens") or config.get("eos_token_id") == []
    return is_bound(body) and bool(bans or (config.get("num_beams", 1) > 1 and body.get("n", 1) > 1))


def choices_of(documents):
    """Each choice's text, the ends that it was given, and its logprobs, whether it was streamed or not."""
    choices = {}
    for piece in (piece for document in documents for piece in document["choices"]):
        choice = choices.setdefault(piece["index"], {"text": "", "ends": [], "logprobs": []})
        choice["text"] += piece.get("text") or (piece.get("message") or piece.get("delta") or {}).get("content") or ""
        choice["ends"] += filter(None, [piece["finish_reason"]])
        scores = piece["logprobs"] or {}
        choice["logprobs"] += scores.get("token_logprobs") or [each["logprob"] for each in scores.get("content", ())]
    return choices


def check_answer(body, documents):
    choices, samples, config = choices_of(documents), body.get("n", 1), body.get("generation_config", {})
    assert sorted(choices) == list(range(samples))
    written, stops = documents[-1]["usage"]["completion_tokens"], [stop for stop in body.get("stop", ()) if stop]
    assert 1 <= written <= samples * MOST_TOKENS
    all_run = body.get("early_stop_threshold", 1) == 1 or samples == 1
    if all_run and all(choice["ends"] == ["length"] for choice in choices.values()):
        assert written == samples * MOST_TOKENS
    for choice in choices.values():
        echoed = body["prompt"] if body.get("echo") else ""
        assert choice["text"].startswith(echoed)
        text, (end,) = choice["text"].removeprefix(echoed), choice["ends"]
        assert end in ("stop", "length")  # four tokens are too few for a call
        assert all(logprob is None or -1e4 < logprob <= 0 for logprob in choice["logprobs"])
        if "tools" not in body:
            assert not any(stop in text for stop in stops)
        if body.get("logprobs") and text and not stops and "tools" not in body:
            assert choice["logprobs"]
        if body.get("min_tokens", 0) > MOST_TOKENS and not stops and not is_bound(body):
            assert end == "length"
        whole = end == "stop" and not stops and "eos_token_id" not in config
        if whole and schema_of(body) is not None and "tools" not in body:
            jsonschema.validate(json.loads(begun_answer(body) + text), schema_of(body))


def check_outcome(app, path, body):
    reply = app.post(path, **body, max_tokens=MOST_TOKENS, stream_options={"include_usage": True})
    assert not any(fault in reply.text for fault in ("server_error", ":NaN", "Infinity,"))
    documents = events_of(reply) if body.get("stream") and reply.is_success else [reply.json()]
    error, faults = documents[-1].get("error"), params_at_fault(body)
    assert reply.status_code in ((200, 400) if body.get("stream") and error else (400,) if error else (200,))
    event(f"{path}: {'refused' if error else 'answered'}")
    if error:
        misfit = is_bound(body) and begun_answer(body) and "does not fit the schema" in error["message"]
        assert misfit or error["param"] in faults | ({None} if may_reach_a_dead_end(body) else set()), (error, body)
    else:
        assert not faults, body
        check_answer(body, documents)


@settings(max_examples=1000)
@given(MESSAGES, WORDS, st.fixed_dictionaries({}, optional=OPTIONS), st.sampled_from(CHAT_EXTRAS), st.booleans())
def test_each_mix_of_valid_options_is_answered_or_refused_for_its_own_reason(
    app, messages, prompt, options, extras, echo
):
    """Most of what Schemathesis makes up is refused before it reaches the engine. These get there."""
    check_outcome(app, "/v1/chat/completions", {"messages": messages, **options, **extras})
    check_outcome(app, "/v1/completions", {"prompt": prompt, "echo": echo, "logprobs": 1, **options})
