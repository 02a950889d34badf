"""A saved preset by every door, for its owner and for a visitor."""

import gradio_client
import ollama
import openai
import pytest

import triptych
from tests.support.apps import CHAT, VISION, user
from tests.support.calls import calling
from tests.support.documents import SECRET, pdf, report, scan_of
from tests.support.files import saved as png
from tests.support.scripting import Script
from triptych.home.presets import Preset

OPENING = '<|im_start|>system\n<document name="notes.md">\nThe gate code is 4711.\n</document>\n\nYou are a butler.'
SAID = "one two three four five six"
pytestmark = pytest.mark.usefixtures("library")


def ollama_of(app):
    return ollama.Client(app.url, headers={"authorization": f"Bearer {app.client.api_key}"})


def by_chat(app, system=None):
    messages = [*([{"role": "system", "content": system}] if system else []), *user("Hi")]
    reply = app.client.chat.completions.create(model="butler", messages=messages)
    return reply.model, reply.choices[0].message.content


def by_responses(app, system=None):
    reply = app.client.responses.create(model="butler", input="Hi", instructions=system)
    return reply.model, reply.output_text


def by_anthropic(app, system=None):
    reply = app.anthropic.messages.create(model="butler", messages=user("Hi"), max_tokens=3, system=system or [])
    return reply.model, reply.content[0].text


def by_ollama(app, system=None):
    reply = ollama_of(app).generate("butler:latest", "Hi", system=system)
    return reply.model.removesuffix(":latest"), reply.response


def by_realtime(app, system=None):
    with calling(app, "butler") as line:
        line.update(output_modalities=["text"], **({"instructions": system} if system else {}))
        line.write("Hi")
        line.send("response.create")
        return line.session.model, line.wait("response.done").response.output[0].content[0].text


def by_python(_app, system=None):
    reply = triptych.chat("Hi", model="butler", system=system)
    return reply.model, reply.text


def by_batch(_app, system=None):
    [reply] = triptych.batch(["Hi"], model="butler", system=system, progress=False)
    return reply.model, reply.text


@pytest.mark.parametrize("door", [by_chat, by_responses, by_anthropic, by_ollama, by_realtime, by_python, by_batch])
def test_each_door_gives_its_files_prompt_and_options_and_keeps_the_clients_own_prompt(owner, butler, script, door):
    script(SAID)
    assert door(owner) == ("butler", "one two three")
    assert script.prompt.startswith(f"{OPENING}<|im_end|>\n<|im_start|>user\nHi")
    door(owner, "You are an editor.")
    assert script.prompt.startswith(f"{OPENING}\n\nYou are an editor.<|im_end|>")


def test_gradio_client(app, butler, script):
    script(SAID)
    client = gradio_client.Client(app.url, verbose=False, headers={"authorization": f"Bearer {app.owner_token}"})
    assert client.predict("Hi", model="butler", api_name="/chat") == "one two three"
    assert script.prompt.startswith(OPENING)


def test_a_requests_own_options_win(owner, butler, script):
    script(SAID)
    assert owner.chat("Hi", model="butler", max_tokens=5).choices[0].message.content == "one two three four five"


def test_counting_tokens_counts_what_a_chat_would_read(owner, butler):
    used = owner.chat("Hi", model="butler", max_tokens=1).usage.prompt_tokens
    assert owner.anthropic.messages.count_tokens(model="butler", messages=user("Hi")).input_tokens == used
    assert owner.client.responses.input_tokens.count(model="butler", input="Hi").input_tokens == used
    assert used != owner.chat("Hi", max_tokens=1).usage.prompt_tokens


def test_the_owners_listings(owner, butler):
    assert owner.client.models.retrieve("butler").model_extra["preset"] == {"model": CHAT}
    assert "butler" in [each.id for each in owner.client.models.list()]
    assert "butler:latest" in [each.model for each in ollama_of(owner).list().models]
    shown = owner.post("/api/show", model="butler").json()
    assert (shown["system"], shown["parameters"].split()[:2]) == ("You are a butler.", ["num_predict", "3"])
    assert shown["details"]["parent_model"] == CHAT


def test_to_a_visitor_it_is_a_name_that_does_not_exist(app, owner, hub, saved):
    bodies = {
        "/v1/chat/completions": {"messages": user("Hi")},
        "/v1/models/unload": {},
        "/api/show": {},
        "/gradio_api/page/resolve": {},
    }

    def seen():
        replies = [app.http.post(path, json=body | {"model": "butler"}) for path, body in bodies.items()]
        return [(each.status_code, each.text) for each in (*replies, app.http.get("/v1/models/butler"))]

    before = seen()
    saved.put(Preset("butler", CHAT, "You are a butler."))
    assert owner.post("/api/show", model="butler").status_code == 200
    assert seen() == before


def test_a_preset_that_loads_its_model_first_leaves_its_name_nowhere(app, owner, save, tmp_path):
    save("secret-plan", model=f"{CHAT}@main", options={"max_tokens": 1})
    assert owner.chat("Hi", model="secret-plan").model == "secret-plan"
    for path in ("/v1/models", "/v1/models?state=ready", "/api/tags", "/api/ps", "/metrics", "/gradio_api/page/models"):
        assert "secret-plan" not in app.http.get(path).text


def test_it_shares_its_models_weights_and_the_prefix_cache(app, owner, save):
    save("long", files=[("report.txt", "\n".join(report(3)).encode())], system="Be brief.")
    loaded = app.generation.directory.loaded_sources()
    first, second = (owner.chat(question, model="long", max_tokens=1).usage for question in ("Who?", "And where?"))
    assert second.prompt_tokens_details.cached_tokens > first.prompt_tokens - 16 > 100
    assert app.generation.directory.loaded_sources() == loaded


def test_what_has_no_place_for_a_chat_refuses_it(owner, butler, save, script):
    with pytest.raises(openai.BadRequestError, match="a system prompt and files, which only a chat can take"):
        owner.client.completions.create(model="butler", prompt="Hi")
    with pytest.raises(ollama.ResponseError, match="only a chat"):
        ollama_of(owner).generate("butler", "Hi", raw=True)
    with pytest.raises(openai.BadRequestError, match="butler is a preset"):
        owner.client.embeddings.create(model="butler", input="Hi")
    script(SAID)
    save("terse", options={"max_tokens": 2})
    assert owner.client.completions.create(model="terse", prompt="Hi").choices[0].text == "one two"


def test_a_file_is_read_as_it_is_now(owner, butler, notes, script):
    script(SAID)
    notes.write_text("The gate code is 1234.")
    by_chat(owner)
    assert "1234" in script.prompt
    notes.unlink()
    with pytest.raises(openai.BadRequestError, match=f"butler cannot read its file {notes}: No such file"):
        by_chat(owner)


def test_a_long_file_is_searched_for_each_question(save, script):
    save("boats", files=[("report.pdf", pdf(report()))])
    script(SAID)
    reply = triptych.chat("Where is the key to the boathouse?", model="boats")
    assert reply.text
    assert ("report.pdf", 37) in [(each.file, each.page) for each in reply.passages]
    assert SECRET in " ".join(script.prompt.split())
    assert script.prompt.startswith("<|im_start|>system\nYou are a helpful")  # the template's own


def test_old_turns_are_dropped_and_its_files_stay(owner, butler, script):
    script(SAID)
    turns = [*user("word " * 900), {"role": "assistant", "content": "Yes."}] * 12
    owner.chat([*turns, *user("Hi")], model="butler", extra_body={"truncation": "auto"})
    assert "4711" in script.prompt


def test_a_picture_goes_to_the_vision_model_with_the_prompt_and_the_options(app, save, monkeypatch):
    seeing = Script(app.backend("vision_model"), monkeypatch)
    seeing(SAID)
    save(
        "sign",
        system="Read signs.",
        options={"max_tokens": 2},
        files=[("a.png", png(scan_of("A"))), ("b.txt", b"Bees.")],
    )
    reply = triptych.chat("Hi", model="sign")
    assert (reply.text.split(), reply.model) == (["one", "two"], VISION)
    places = [seeing.prompt.index(each) for each in ("Bees.", "Read signs.", "User:", "<image>")]
    assert places == sorted(places)


def test_a_checkpoint_knows_the_presets_prompt_options_and_files(app, butler, save, notes, script, tmp_path):
    def answer(said):
        script(said)
        return triptych.batch(["Hi"], model="butler", checkpoint=tmp_path / "rows", progress=False)[0].text

    assert [answer("a"), answer("b")] == ["a", "a"]
    notes.write_text("Another code.")
    assert answer("c") == "c"
    save("butler", model="butler", system="You are a cook.")
    assert answer("d") == "d"
    save("butler", model="butler", options={"top_k": 5})
    assert [answer("e"), answer("f")] == ["e", "e"]


def test_a_batch_is_not_greedy_against_its_preset(save):
    save("wild", options={"temperature": 2.0, "max_tokens": 8})
    assert len({reply.text for reply in triptych.batch(["Hi"] * 4, model="wild", progress=False)}) > 1


def test_a_batch_has_the_columns_of_its_presets_schema(save, script):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    save("cities", options={"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}})
    script('{"city": "Oslo"}')
    assert list(triptych.batch(["Hi"], model="cities", progress=False).to_pandas()["city"]) == ["Oslo"]
