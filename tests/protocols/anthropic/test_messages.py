import json
import re
from itertools import groupby

import anthropic
import pydantic
import pytest
from anthropic.types import RawMessageStreamEvent

from tests.flows.test_tools_that_run import calling
from tests.protocols.openai.test_tools import CITY, TWO_CALLS
from tests.support.apps import CHAT, ENDLESS, VISION, events_of, user
from tests.support.asking import generation_for
from tests.support.files import data_url, plain
from triptych.protocols.anthropic.reading import MessageInput
from triptych.streams.stream import Stream

CLAUDE = "claude-sonnet-5"
TOOLS = [
    {"name": "weather", "description": "The weather in a city", "input_schema": CITY},
    {"name": "clock", "input_schema": {"type": "object"}},
]
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


def asking(messages="Hello", extra=None, **options):
    messages = user(messages) if isinstance(messages, str) else messages
    extra = {"temperature": 0} | (extra or {})
    return {"model": CLAUDE, "max_tokens": 120, "messages": messages, "extra_body": extra} | options


def create(app, *arguments, **options):
    return app.anthropic.messages.create(**asking(*arguments, **options))


def streamed(app, *arguments, **options):
    with app.anthropic.messages.stream(**asking(*arguments, **options)) as stream:
        return stream.get_final_message()


def said(message):
    blocks = [block.model_dump(exclude={"id", "parsed_output"}, exclude_none=True) for block in message.content]
    return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens


def test_an_answer_is_the_chat_routes_whole_and_streamed(app):
    options = {
        "system": [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}],
        "max_tokens": 9,
    }
    whole = create(app, "Describe the sea.", **options)
    chat = app.chat([{"role": "system", "content": "Be kind."}, *user("Describe the sea.")], max_tokens=9)
    assert said(whole) == ([{"type": "text", "text": chat.choices[0].message.content}], "max_tokens", None, 9)
    assert said(streamed(app, "Describe the sea.", **options)) == said(whole)
    assert (whole.model, whole.usage.input_tokens + whole.usage.cache_read_input_tokens) == (
        CHAT,
        chat.usage.prompt_tokens,
    )


def test_the_whole_event_sequence(app, script):
    script(f"<think>Let me see.</think>On it.{TWO_CALLS}")
    response = app.post("/v1/messages?beta=true", messages=user("Hi"), tools=TOOLS, max_tokens=120, stream=True)
    events = events_of(response)
    assert re.findall("^event: (.*)", response.text, re.MULTILINE) == [EVENT.validate_python(e).type for e in events]
    steps = groupby((event.get("index"), event.get("delta", {}).get("type") or event["type"]) for event in events)
    deltas = (["thinking_delta", "signature_delta"], ["text_delta"], ["input_json_delta"], ["input_json_delta"])
    assert [step for step, _ in steps] == [
        (None, "message_start"),
        *((at, kind) for at, own in enumerate(deltas) for kind in ("content_block_start", *own, "content_block_stop")),
        (None, "message_delta"),
        (None, "message_stop"),
    ]
    counted = app.anthropic.messages.count_tokens(model=CLAUDE, messages=user("Hi"), tools=TOOLS)
    assert events[0]["message"]["usage"]["input_tokens"] == counted.input_tokens


def test_a_tool_round_trip(app, script):
    script(TWO_CALLS)
    asked = streamed(app, "Oslo?", tools=TOOLS)
    assert said(asked) == said(create(app, "Oslo?", tools=TOOLS))
    weather, clock = asked.content
    assert (weather.name, weather.input, clock.input, asked.stop_reason) == (
        "weather",
        {"city": "Oslo"},
        {},
        "tool_use",
    )
    results = [
        {"type": "tool_result", "tool_use_id": clock.id, "content": "Stopped", "is_error": True},
        {"type": "tool_result", "tool_use_id": weather.id, "content": [{"type": "text", "text": "Sleet"}]},
        {"type": "text", "text": "And so?"},
    ]
    script("Sleet, then.")
    answer = create(app, [*user("Oslo?"), asked.to_param(), *user(results)], tools=TOOLS)
    assert (answer.content[0].text, answer.stop_reason) == ("Sleet, then.", "end_turn")
    assert re.search(r'Oslo\?.*\{"city": "Oslo"\}.*Sleet.*Error:\nStopped.*And so\?', script.prompt, re.DOTALL)


def test_forced_calls_and_schemas_on_real_weights(app):
    class Place(pydantic.BaseModel):
        country: bool

    [call] = create(app, "Oslo?", tools=TOOLS, tool_choice={"type": "tool", "name": "weather"}).content
    assert (call.name, list(call.input)) == ("weather", ["city"])
    one = create(app, "Oslo?", tools=TOOLS[:1], tool_choice={"type": "any", "disable_parallel_tool_use": True})
    assert ([block.type for block in one.content], one.stop_reason) == (["tool_use"], "tool_use")
    assert isinstance(app.anthropic.messages.parse(**asking("Oslo", output_format=Place)).parsed_output, Place)


def test_a_prefill_is_continued_up_to_a_stop_sequence(app):
    messages = [*user("Count from 1 to 9."), {"role": "assistant", "content": "1, 2, 3,"}]
    message = streamed(app, messages, stop_sequences=["never", "6"])
    assert said(message)[:3] == ([{"type": "text", "text": " 4, 5, "}], "stop_sequence", "6")


def test_a_changing_billing_line_does_not_cost_the_cache(app):
    rules = "Answer as a lighthouse keeper would. " * 8

    def usage(label, **options):
        system = [{"type": "text", "text": text} for text in (f"x-anthropic-billing-header: cch={label};", rules)]
        return streamed(app, system=system, **options).usage

    warming, second = usage("11111", max_tokens=0), usage("2", max_tokens=1)
    assert (warming.output_tokens, second.output_tokens) == (0, 1)
    assert second.input_tokens <= 16 < 64 < warming.input_tokens
    assert (
        second.input_tokens + second.cache_read_input_tokens == warming.input_tokens + warming.cache_read_input_tokens
    )


def test_a_picture(app):
    source = {"type": "base64", "media_type": "image/png", "data": data_url(plain("red")).partition(",")[2]}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "What colour is it?"}]
    message = create(app, user(blocks), max_tokens=8)
    assert (message.model, "red" in message.content[0].text.lower()) == (VISION, True)


@pytest.mark.parametrize("words", [9000, 900_000])
@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_is_worded_as_agents_expect(app, words, stream):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 8192 maximum"):
        create(app, "a " * words, stream=stream)


def test_a_full_context_is_told_from_a_short_budget(app, script):
    script("word " * 300)
    assert create(app, "a " * 8140, extra=ENDLESS).stop_reason == "model_context_window_exceeded"


def test_a_fault_in_mid_stream_is_an_error_event(app, script):
    script("one two three four", fail_at=3)
    with pytest.raises(anthropic.APIStatusError, match="scripted fault") as raised:
        streamed(app)
    assert raised.value.body["error"]["type"] == "api_error"
    with pytest.raises(anthropic.InternalServerError):
        create(app)


def test_thinking_is_no_error_on_a_model_that_does_not_reason(app):
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "output_config": {"effort": "max"}}
    assert said(create(app, max_tokens=3, **options)) == said(create(app, max_tokens=3))


def test_thinking_that_is_omitted_or_disabled_is_not_shown(app, script):
    script("<think>Let me see.</think>Yes.")
    omitted = streamed(app, thinking={"type": "adaptive", "display": "omitted"})
    assert said(omitted) == said(create(app, thinking={"type": "adaptive", "display": "omitted"}))
    assert (omitted.content[0].thinking, "Let me see" in json.dumps(said(omitted))) == ("", False)
    assert omitted.usage.output_tokens_details.thinking_tokens > 0
    assert said(streamed(app, thinking={"type": "disabled"}))[0] == [{"type": "text", "text": "Yes."}]


def test_thinking_switches_a_template_that_has_a_switch(tmp_path):
    (template := tmp_path / "switch.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
    )
    generation = generation_for(CHAT, chat_template=str(template))

    def thinks(**body):
        stream = Stream()
        request = MessageInput.read({"messages": user("Hi"), **body}, generation.settings)
        return not generation.view_prompt(request.request(generation.settings, stream), stream).text.endswith(
            "</think>"
        )

    assert thinks(thinking={"type": "adaptive"})
    assert thinks(thinking={"type": "enabled", "budget_tokens": 1024})
    assert not thinks(thinking={"type": "disabled"}, output_config={"effort": "high"})
    assert not thinks()


@pytest.mark.parametrize("stream", [False, True])
def test_the_packages_own_tool_runner_goes_on_with_no_thread(app, script, stream):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        script("It rains.")
        return f"Rain in {city}"

    script(calling("weather", city="Oslo"))
    runner = app.anthropic.beta.messages.tool_runner(**asking(tools=[weather], stream=stream))
    assert (runner.until_done().content[0].text, "Rain in Oslo" in script.prompt) == ("It rains.", True)


def test_a_text_document_is_text_whatever_its_title(app, script):
    script("Yes.")
    source = {"type": "text", "media_type": "text/plain", "data": "Use <b> for bold."}
    for title in ("report.pdf", "page.html"):
        app.anthropic.messages.create(**asking(user([{"type": "document", "source": source, "title": title}])))
        assert source["data"] in script.prompt
