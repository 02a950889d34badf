import openai
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from tests.protocols.openai.test_tools import CITY, TWO_CALLS
from tests.support.apps import VISION, events_of, user
from tests.support.files import data_url, plain
from triptych.serving.stored_responses import MAX_AGE_SECONDS, MemoryStore

TOOLS = [
    {"type": "function", "name": "weather", "parameters": CITY, "strict": False},
    {"type": "function", "name": "clock"},
]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
TEXT_ITEM = ["output_item.added", "content_part.added", "{}.delta", "{}.done", "content_part.done", "output_item.done"]
CALL_ITEM = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"]


def create(app, **options):
    return app.client.responses.create(
        **{"model": "default", "input": "Hello", "temperature": 0, "max_output_tokens": 120} | options
    )


def kinds_of(app, **body):
    """The kinds of event in order, with runs of one kind as one. Each must fit the openai package's model."""
    events = events_of(app.post("/v1/responses", input="Hello", temperature=0, stream=True, **body))
    for event in events:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    kinds = [event["type"].removeprefix("response.") for event in events]
    return [kind for kind, previous in zip(kinds, [None, *kinds], strict=False) if kind != previous], events[-1][
        "response"
    ]


def test_the_whole_event_sequence(app, script):
    script(f"<think>Let me see.</think>On it.{TWO_CALLS}")
    kinds, response = kinds_of(app, tools=TOOLS)
    items = [kind.format(part) for part in ("reasoning_text", "output_text") for kind in TEXT_ITEM]
    assert kinds == ["created", "in_progress", *items, *CALL_ITEM, *CALL_ITEM, "completed"]
    assert [item["type"] for item in response["output"]] == ["reasoning", "message", "function_call", "function_call"]


def test_cut_off_and_failed(app, script):
    script("one two three four", fail_at=3)
    kinds, response = kinds_of(app, max_output_tokens=2)
    assert (kinds[-1], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    kinds, response = kinds_of(app)
    assert (kinds[-2:], response["status"]) == (["error", "failed"], "failed")


def test_the_helpers(app):
    class Place(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=20)

    with app.client.responses.stream(model="default", input="Say hello.", temperature=0) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert text
        assert (
            stream.get_final_response().output_text
            == text
            == app.chat("Say hello.", max_tokens=None).choices[0].message.content
        )
    assert isinstance(app.client.responses.parse(model="default", input="Oslo", text_format=Place).output_parsed, Place)


def test_a_tool_round_trip_by_previous_response_id(app, script):
    script(TWO_CALLS)
    first = create(app, input="Oslo?", instructions="First rules", tools=TOOLS)
    script("Sleet, then.")
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Sleet"}
    second = create(app, input=[result], instructions="Second rules", previous_response_id=first.id)
    chained = script.prompt
    assert all(text in chained for text in ("Oslo?", '{"city": "Oslo"}', "Sleet", "Second rules"))
    assert "First rules" not in chained
    create(app, input=[*user("Oslo?"), *first.output, result], instructions="Second rules")
    assert script.prompt == chained

    assert app.client.responses.retrieve(second.id) == second
    assert app.http.delete(f"/v1/responses/{second.id}").json()["deleted"]
    with pytest.raises(openai.NotFoundError):
        app.client.responses.retrieve(second.id)
    for gone in (second, create(app, store=False)):
        with pytest.raises(openai.BadRequestError, match="may have expired"):
            create(app, previous_response_id=gone.id)


def test_the_store_is_bounded_and_private():
    now = [0]
    store = MemoryStore(max_bytes=5000, clock=lambda: now[0])
    for name in "abc":
        store.put("client", name, b"x" * 1500)
    assert [bool(store.get("client", name)) for name in "abc"] == [False, True, True]
    assert (store.get("other", "c"), store.delete("other", "c")) == (None, False)
    now[0] = MAX_AGE_SECONDS + 1
    assert store.get("client", "c") is None


def test_an_image(app):
    parts = [
        {"type": "input_image", "image_url": data_url(plain("red"))},
        {"type": "input_text", "text": "What colour is it?"},
    ]
    response = create(app, input=user(parts), max_output_tokens=12)
    assert (response.model, "red" in response.output_text.lower()) == (VISION, True)


def test_input_tokens(app):
    counted = app.client.responses.input_tokens.count(model="default", input="Hello", instructions="Hush", tools=TOOLS)
    assert counted.input_tokens == create(app, instructions="Hush", tools=TOOLS, max_output_tokens=1).usage.input_tokens
    assert app.client.responses.input_tokens.count(input="a " * 9000).input_tokens > counted.context_length == 8192


@pytest.mark.parametrize(
    "body", [{"background": True}, {"conversation": "c"}, {"tools": [{"type": "webb"}]}, {"include": ["x"]}]
)
def test_refusals(app, body):
    assert app.post("/v1/responses", input="Hi", **body).json()["error"]["param"].startswith(next(iter(body)))
