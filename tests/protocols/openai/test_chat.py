"""/v1/chat/completions through the real openai package, which validates every reply against its own models."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from tests.support.apps import CHAT, events_of, user

FACE = "\U0001f9ff"  # several tokens for SmolLM2


def streamed(app, *arguments, **options):
    chunks = list(app.chat(*arguments, stream=True, **options))
    return [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content], chunks


def both_ways(app, **options):
    whole, (deltas, chunks) = app.chat(**options).choices[0], streamed(app, **options)
    assert ("".join(deltas), chunks[-1].choices[0].finish_reason) == (whole.message.content, whole.finish_reason)
    return whole.message.content, whole.finish_reason


@pytest.fixture(scope="module")
def reference():
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    ids = tokenizer.apply_chat_template(
        user("Name a fruit."), add_generation_prompt=True, return_tensors="pt"
    ).input_ids
    return AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32), tokenizer, ids


def test_an_answer_with_exact_usage_and_stats(app, reference):
    model, tokenizer, ids = reference
    expected = model.generate(ids, max_new_tokens=40, do_sample=False)[0, ids.shape[1] :]
    first, second = (app.chat("Name a fruit.", model="gpt-4o-mini", max_tokens=40) for _ in range(2))
    for reply in (first, second):
        assert reply.model == CHAT
        assert reply.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True)
        assert reply.choices[0].finish_reason == ("stop" if expected[-1] == 2 else "length")
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (ids.shape[1], len(expected))
    assert second.usage.prompt_tokens_details.cached_tokens == ids.shape[1] - 1
    assert 0 < first.stats["time_to_first_token_ms"] < first.stats["total_time_ms"]


def test_logprobs_are_the_models_own_whatever_the_sampling(app, reference):
    model, tokenizer, ids = reference
    expected = model(ids).logits[0, -1].log_softmax(-1).topk(3)
    options = {"temperature": 1.7, "logit_bias": {int(expected.indices[0]): -100}, "seed": 1}
    choice = app.chat("Name a fruit.", logprobs=True, top_logprobs=3, **options).choices[0]
    top = choice.logprobs.content[0].top_logprobs
    assert [each.token for each in top] == [tokenizer.decode(token) for token in expected.indices]
    assert [each.logprob for each in top] == pytest.approx(expected.values.tolist(), abs=1e-3)
    assert choice.logprobs.content[0].token != top[0].token
    assert b"".join(bytes(each.bytes) for each in choice.logprobs.content).decode() == choice.message.content


def test_beams_equal_transformers_and_stream_too(app, reference):
    model, tokenizer, ids = reference
    config = GenerationConfig(
        num_beams=3, num_return_sequences=2, max_new_tokens=10, length_penalty=1.5, do_sample=False
    )
    expected = tokenizer.batch_decode(model.generate(ids, config)[:, ids.shape[1] :], skip_special_tokens=True)
    body = {"messages": user("Name a fruit."), "max_tokens": None, "generation_config": config.to_json_string()}
    assert [choice["message"]["content"] for choice in app.post(**body).json()["choices"]] == expected
    texts = [
        c["delta"]["content"]
        for e in events_of(app.post(**body, stream=True))
        for c in e["choices"]
        if c["delta"].get("content")
    ]
    assert texts == expected


def test_options_lie_over_the_generation_config(app):
    reply = app.post(max_tokens=2, generation_config={"max_new_tokens": 9, "min_new_tokens": 9, "do_sample": False})
    assert reply.json()["usage"]["completion_tokens"] == 2


def test_with_no_limit_an_answer_runs_to_the_context(app, script):
    script("word " * 400)
    assert app.chat(max_tokens=None).usage.completion_tokens > 400
    reply = app.chat("a " * 8000, max_tokens=None)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (8192, "length")


def test_a_character_split_over_tokens(app, script):
    script(f"Hi {FACE}!")
    count = len(script.vocabulary.encode(f"Hi {FACE}"))
    assert count > 2
    assert both_ways(app) == (f"Hi {FACE}!", "stop")
    assert both_ways(app, max_tokens=count - 1) == ("Hi ", "length")


def test_text_with_no_spaces_flows_token_by_token(app, script):
    text = "".join(random.Random(0).choices("qxzjkvw", k=200))  # nothing repeats, so no drafts come in bursts
    script(text, delay=0.003)  # faster than any real model here, and so no cause for the pacer to join tokens
    deltas, _ = streamed(app, max_tokens=300)
    assert len(deltas) == len(script.vocabulary.encode(text))


@pytest.mark.parametrize(
    ("stop", "expected"),
    [("two three", "One "), ("hre", "One two t"), ("two thin", "One two three four"), ("four!", "One two three four")],
)
def test_stop_strings(app, script, stop, expected):
    script("One two three four")
    assert both_ways(app, stop=[stop]) == (expected, "stop")


def test_stop_token_ids_and_usage_at_a_stop(app, script):
    script("One two three four")
    reply = app.chat(extra_body={"stop_token_ids": script.vocabulary.encode(" three")})
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("One two", 3)
    assert app.chat(stop="two").usage.completion_tokens == 2


def test_reasoning_comes_apart(app, script):
    script("<think>\nLet me see.\n</think>\n\nIt is four.")
    reply = app.chat(max_tokens=50, stop="see. And a long way further")
    assert (reply.choices[0].message.reasoning_content, reply.choices[0].message.content) == (
        "Let me see.",
        "It is four.",
    )
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens


def test_usage_chunk_only_when_asked(app):
    _, chunks = streamed(app)
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    assert chunks[-1].stats["tokens_per_second"] > 0
    last = list(app.chat(stream=True, stream_options={"include_usage": True}))[-1]
    assert (last.choices, last.usage.completion_tokens > 0, "stats" in last.model_extra) == ([], True, True)


def test_a_seed_repeats_beside_traffic_and_samples_differ(app):
    def texts(seed, n=1):
        return [choice.message.content for choice in app.chat("Tell a story.", temperature=1, seed=seed, n=n).choices]

    alone, three = texts(7), texts(7, n=3)
    with ThreadPoolExecutor(8) as threads:  # which also share one tokenizer
        together = list(threads.map(texts, [7, 1, 2, 3, 7, 4, 5, 7], [1] * 7 + [3]))
    assert together[0] == together[4] == alone != together[1]
    assert together[7] == three
    assert len(set(three)) == 3


def test_samples_stream_interleaved_and_the_helper_gathers_them(app):
    options = {"model": "default", "messages": user("Tell a story."), "n": 2, "seed": 3, "max_tokens": 8}
    with app.client.chat.completions.stream(**options) as stream:
        indexes = [event.chunk.choices[0].index for event in stream if event.type == "chunk"]
        gathered = [choice.message.content for choice in stream.current_completion_snapshot.choices]
    assert indexes != sorted(indexes)
    assert gathered == [choice.message.content for choice in app.client.chat.completions.create(**options).choices]


@pytest.mark.parametrize(
    ("role", "ending"), [("assistant", "<|im_start|>assistant\nOnce upon"), ("raw", "<|im_end|>\nOnce upon")]
)
def test_a_last_assistant_or_raw_message_is_continued(app, script, role, ending):
    script(" a time")
    assert app.chat([*user("A story."), {"role": role, "content": "Once upon"}]).choices[0].message.content == " a time"
    assert script.prompt.endswith(ending)


def test_a_schema_binds_a_continued_answer_from_its_start(app):
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": {"city": "Oslo"}}}}

    def after(start):
        return [*user("Where?"), {"role": "assistant", "content": start}]

    assert app.chat(after('{"city'), response_format=shape).choices[0].message.content == '": "Oslo"}'
    assert "does not fit the schema" in app.post(messages=after("Well"), response_format=shape).text


def test_bodies_as_real_clients_send_them(app, script):
    script("Ok")
    messages = [
        {"role": "developer", "content": "Be brief."},
        *user([{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]),
    ]
    nulls = dict.fromkeys(
        ("stop", "seed", "top_p", "n", "tools", "tool_choice", "response_format", "logprobs", "audio", "stream")
    )
    assert (
        app.post(messages=messages, **nulls, novelty=1, user="u", store=True, max_completion_tokens=3).status_code
        == 200
    )
    assert script.prompt.startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nOne\nTwo")


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": "x"}]}, "messages[0].role"),
        ({"messages": user([{"type": "hologram"}])}, "messages[0].content[0].type"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 1000}, "n"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"prediction": {"type": "content", "content": "x"}}, "prediction"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"generation_config": {"custom_generate": "a/b"}}, "generation_config.custom_generate"),
        ({"generation_config": "{"}, "generation_config"),
        ({"generation_config": {"num_beams": 2}, "temperature": 1}, "generation_config.num_beams"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {"const": 1}}}}},
            "response_format",
        ),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_it(app, body, param):
    response = app.post(**body, stream=True)
    error = response.json()["error"]
    assert (response.status_code, error["param"], error["type"]) == (400, param, "invalid_request_error")
    assert param in error["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "must be an object"),
        (b"\xff", "not valid JSON"),
        (b'{"messages": "\\ud800"}', "surrogate"),
        (b'{"top_p": NaN}', "not a JSON number"),
        pytest.param(b"[" * 100_000, "levels deep", id="deep"),
    ],
)
def test_a_body_that_is_no_request(app, body, cause):
    response = app.http.post("/v1/chat/completions", content=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_a_chat_longer_than_the_context_gives_both_counts(app):
    with pytest.raises(openai.BadRequestError, match=r"90\d\d tokens.*8192 tokens") as raised:
        app.chat("a " * 9000)
    assert raised.value.code == "context_length_exceeded"


def test_json_schema_and_the_parse_helper(app):
    class Person(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        age: int = pydantic.Field(ge=0, le=120)

    reply = app.client.chat.completions.parse(
        model="default", messages=user("Ann is 31."), response_format=Person, n=3, seed=1
    )
    assert [type(choice.message.parsed) for choice in reply.choices] == [Person] * 3
    text = app.chat(
        'Repeat this, and nothing else: {"city": "Oslo"}', response_format={"type": "json_object"}, max_tokens=200
    )
    assert isinstance(json.loads(text.choices[0].message.content), dict)


def test_a_complete_schema_ends_even_before_min_tokens(app):
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "a"}}}
    assert app.chat(response_format=shape, extra_body={"min_tokens": 10}).choices[0].message.content == '"a"'
