import pytest

from tests.support.apps import CHAT, launched
from triptych.errors import InvalidRequestError
from triptych.protocols.openai.realtime.session import Answering
from triptych.protocols.openai.responses.reading import ResponseInput
from triptych.requests.chat_body import ChatBody
from triptych.requests.completion_body import CompletionBody
from triptych.requests.defaults import Defaults, read_configured
from triptych.settings import Limits
from triptych.streams.stream import Stream
from triptych.types import ChatRequest


def test_each_layer_lies_over_the_weaker_ones():
    names = ("top_k", "max_tokens", "min_tokens", "seed")
    door, model, table, asked = (dict.fromkeys(names[layer:], layer) for layer in range(4))
    request = Defaults(model, table, seed=9).fill(ChatRequest((), options=asked, fallback_options=door))
    assert request.options == {"top_k": 0, "max_tokens": 1, "min_tokens": 2, "seed": 3}
    assert not request.fallback_options


def test_the_default_seed_is_only_for_those_who_give_none():
    assert Defaults(seed=9).merge({}, {}) == {"seed": 9}
    assert Defaults(configured={"seed": 0}, seed=9).merge({}, {}) == {"seed": 0}


def test_configured_stop_strings_hold_beside_the_requests():
    defaults = Defaults({"stop": ("model",)}, stop=("always",))
    assert defaults.merge({"stop": ("asked", "always")}, {}) == {"stop": ("always", "asked")}


@pytest.mark.parametrize(
    ("model", "asked", "left"),
    [
        ({"temperature": 0.0}, {"do_sample": True}, {}),
        ({"temperature": 0.6}, {"do_sample": True}, {"temperature": 0.6}),
        ({"num_beams": 3}, {"temperature": 0.5}, {}),
        ({"num_beams": 3}, {"n": 4}, {}),
        ({"num_beams": 3}, {"n": 3, "temperature": 0}, {"num_beams": 3}),
        ({"max_tokens": 5, "min_tokens": 2}, {"max_length": 90}, {"min_tokens": 2}),
        ({"max_tokens": 5, "min_tokens": 2}, {"min_length": 9}, {"max_tokens": 5}),
    ],
)
def test_a_default_gives_way_to_a_choice_that_contradicts_it(model, asked, left):
    assert Defaults(model).merge(asked, {}) == Defaults(configured=model).merge(asked, {}) == left | asked


def test_a_default_n_binds_only_replies_that_hold_several(tmp_path):
    (config := tmp_path / "a.toml").write_text(f"[models.a]\nsource = '{CHAT}'\ndefaults = {{n = 2, max_tokens = 3}}")
    with launched(config=config, chat_model="a", tabs="chat") as app:
        assert (
            len(app.chat().choices) == len(app.post("/v1/completions", prompt="A", logprobs=1).json()["choices"]) == 2
        )
        endings = [each.finish_reason for chunk in app.chat(stream=True) for each in chunk.choices]
        assert len([*filter(None, endings)]) == 2
        assert app.post("/v1/responses", input="Count to ten.").json()["usage"]["output_tokens"] == 3


def test_a_response_takes_other_servers_options_as_a_chat_does():
    def request(**fields):
        body = ResponseInput.read({"input": "Hi"} | fields, Limits())
        return body.request(body.conversation_after([], Limits()), Limits(), Stream())

    asked = request(structured_outputs={"regex": "a+"}, thinking_token_budget=7)
    assert (asked.grammar.definition, asked.thinking_budget) == ("a+", 7)
    for refused in ({"mirostat": 2}, {"regex": "a", "text": {"format": {"type": "json_object"}}}):
        with pytest.raises(InvalidRequestError, match=next(iter(refused))):
            request(**refused)


def test_a_calls_own_choices_overrule_the_table():
    tools = [{"type": "function", "name": "wave"}]
    manner = Answering.read({"tools": tools, "parallel_tool_calls": False}, Limits()).manner()
    assert not configured().fill(manner.request((), False)).tool_use.parallel


def configured(**table):
    return read_configured("a", "language", table, Limits())


def filled(table, **body):
    checked = ChatBody.read({"messages": [{"role": "user", "content": "Hi"}]} | body, Limits())
    return configured(**table).fill(checked.request(Limits(), Stream()))


def test_a_default_format_holds_at_every_door_unless_the_request_asks_for_text():
    defaults, limits = configured(response_format={"type": "json_object"}), Limits()
    for shape, schema in ((None, {"type": "object"}), ({"type": "text"}, None)):
        response = ResponseInput.read({"input": "Hi", "text": {"format": shape}}, limits)
        requests = (
            ChatBody.read({"messages": [{"role": "user", "content": "Hi"}], "response_format": shape}, limits).request(
                limits, Stream()
            ),
            CompletionBody.read({"prompt": "Hi", "response_format": shape}, limits).request(),
            response.request(response.conversation_after((), limits), limits, Stream()),
        )
        assert [defaults.fill(each).schema for each in requests] == [schema] * 3


def test_template_arguments_merge_and_give_way_to_a_requests_effort():
    table = {"chat_template_kwargs": {"enable_thinking": False, "a": 1, "b": 1}, "reasoning_effort": "low"}
    plain, asked = filled(table), filled(table, reasoning_effort="high", chat_template_kwargs={"b": 2})
    assert (plain.reasoning_effort, plain.template_arguments) == ("low", table["chat_template_kwargs"])
    assert (asked.reasoning_effort, asked.template_arguments) == ("high", {"a": 1, "b": 2})


def test_a_requests_shape_and_budget_take_the_place_of_the_tables():
    table = {"response_format": {"type": "json_object"}, "thinking_token_budget": 50}
    plain, asked = filled(table), filled(table, guided_regex="a", reasoning_budget_tokens=-1)
    assert (plain.schema, plain.thinking_budget) == ({"type": "object"}, 50)
    assert (asked.schema, asked.grammar.definition, asked.thinking_budget) == (None, "a", None)
    assert filled({"guided_choice": ["b"]}).grammar.definition == "b"
    assert filled({"guided_choice": ["b"]}, response_format={"type": "text"}).grammar is None


def test_llama_cpps_names_for_the_repetition_penalty():
    options = filled({}, repeat_penalty=1.2, repeat_last_n=8).options
    assert (options["repetition_penalty"], options["repetition_window"]) == (1.2, 8)
    assert filled({}, repeat_penalty=1.2, repeat_last_n=0).options["repetition_penalty"] == 1


OURS, THEIRS = ([{"type": "function", "name": name}] for name in ("ours", "theirs"))


@pytest.mark.parametrize(
    ("table", "body", "expected"),
    [
        ({"tools": OURS, "tool_choice": "required"}, {}, (["ours"], True, True)),
        ({"tools": OURS, "tool_choice": "required"}, {"tools": THEIRS}, (["theirs"], False, True)),
        ({"tools": OURS}, {"tool_choice": "none"}, ([], False, True)),
        ({"tools": OURS}, {"tools": []}, ([], False, True)),
        ({"tool_choice": "none"}, {"tools": THEIRS}, ([], False, True)),
        ({"tool_choice": "none"}, {"tools": THEIRS, "tool_choice": "auto"}, (["theirs"], False, True)),
        ({"parallel_tool_calls": False}, {"tools": THEIRS}, (["theirs"], False, False)),
        ({"parallel_tool_calls": False}, {"tools": THEIRS, "parallel_tool_calls": True}, (["theirs"], False, True)),
    ],
)
def test_default_tools(table, body, expected):
    use = filled(table, **body).tool_use
    assert ([tool.name for tool in use.tools], use.required, use.parallel) == expected


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"stream": True}, "only a request"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
        ({"model": "b"}, "model"),
    ],
)
def test_what_cannot_be_a_default_is_refused(table, cause):
    with pytest.raises(InvalidRequestError, match=f"The defaults of a.*{cause}"):
        configured(**table)
