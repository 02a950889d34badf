import gc
import tracemalloc

import pandas as pd
import pydantic
import pytest

import triptych
from tests.support.apps import CHAT, eventually, user
from tests.support.asking import generation_for
from triptych.errors import BusyError
from triptych.flows.batches import batch_run
from triptych.flows.batches.journal import Journal

pytestmark = pytest.mark.usefixtures("library")
GREEDY = {"temperature": 0, "max_tokens": 8, "progress": False}


def test_replies_are_chats_own_in_order_and_a_bad_row_has_its_error(capsys):
    good = ["Count to ten.", user("Name a fruit."), "Say no."]
    rows = [None, good[0], "word " * 9000, good[1], " ", [{"role": "nobody"}], good[2]]
    replies = triptych.batch(iter(rows), temperature=0, max_tokens=8, logprobs=True)
    alone = [triptych.chat(each, temperature=0, max_tokens=8, logprobs=True) for each in good]
    answered = [each for each in replies if not each.error]
    assert [(each.text, each.model, each.logprobs[0].bytes) for each in answered] == [
        (each.text, each.model, each.logprobs[0].bytes) for each in alone
    ]
    assert [bool(each.error) for each in replies] == [True, False, True, False, True, True, False]
    assert (type(replies[2].error), replies[2].text, alone[0].error) == (triptych.ContextLengthError, "", None)
    assert ("".join(replies[-1]), len(replies[1:3])) == (alone[-1].text, 2)
    assert "4 failed" in capsys.readouterr().err


def test_a_batch_is_greedy_unless_told_otherwise(tmp_path, monkeypatch):
    def texts(**options):
        replies = triptych.batch(["Tell me a story."] * 4, max_tokens=12, progress=False, **options)
        return {choice.text for reply in replies for choice in reply.choices}

    assert (
        texts()
        == texts(repetition_penalty=1.0)
        == {triptych.chat("Tell me a story.", max_tokens=12, temperature=0).text}
    )
    for told in ({"temperature": 1}, {"top_k": 500}, {"n": 2}, {"generation_config": '{"do_sample": true}'}):
        assert len(texts(**told)) > 1
    assert texts(seed=3) == {triptych.chat("Tell me a story.", max_tokens=12, seed=3).text}
    (tmp_path / "models.toml").write_text(f'[models.warm]\nsource = "{CHAT}"\ndefaults = {{ temperature = 1.5 }}')
    monkeypatch.setattr("triptych.library.shared._shared", generation_for(CHAT, config=tmp_path / "models.toml"))
    assert len(texts(model="warm")) > 1


def test_a_generator_may_fill_the_same_messages_again(app, script, monkeypatch):
    script("Yes.")
    asked, chat, messages = [], app.generation.chat, user("")
    monkeypatch.setattr(app.generation, "chat", lambda *given: asked.append(given[0].messages[0].text) or chat(*given))
    rows = [f"Row {number}" for number in range(100)]
    triptych.batch((messages[0].update(content=row) or messages for row in rows), max_tokens=1, progress=False)
    assert sorted(asked) == sorted(rows)


def test_a_fault_that_every_row_would_have_is_raised_at_once():
    for options, told in [({"temprature": 0}, "temperature is"), ({"model": "no such model"}, "does not exist")]:
        with pytest.raises(triptych.TriptychError, match=told):
            triptych.batch(["Hi"] * 1000, progress=False, **options)
    for prompts in ("Hi", pd.DataFrame({"text": ["Hi"]})):
        with pytest.raises(triptych.InvalidRequestError, match="a list, a generator or a Series"):
            triptych.batch(prompts)
    assert triptych.batch([], progress=False).to_pandas().shape == (0, 3)


def test_a_series_becomes_a_frame_with_its_index_and_the_schemas_fields(script):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    script('{"name": "Ann", "age": 31}')
    series = pd.Series(["Ann is 31.", None], index=["x", "y"])
    replies = triptych.batch(series, response_format=Person, progress=False)
    frame = replies.to_pandas()
    assert (list(frame.index), list(frame.columns)) == (["x", "y"], ["name", "age", "error"])
    assert (frame.loc["x", "age"], replies[0].parsed) == (31, Person(name="Ann", age=31))
    assert "must be a text" in frame.loc["y", "error"]
    cut = triptych.batch(series[:1], response_format=Person, max_tokens=3, progress=False).to_pandas()
    assert "ended as 'length'" in cut.error["x"]


def test_rows_that_share_an_instruction_read_it_once():
    rules = "You sort the reviews of a shop that sells kettles, lamps and tents. " * 8
    texts = [f"{number}: it is fine." for number in range(40)]
    replies = triptych.batch(texts, system=rules, choices=["good", "bad"], progress=False)
    fresh = [each.usage.prompt_tokens - each.usage.cached_tokens for each in replies]
    assert (fresh[0] > 100, max(fresh[1:]) < 20) == (True, True)
    assert list(replies.to_pandas().columns) == ["label", "probability", "total_probability", "error"]
    assert replies[7].probability == pytest.approx(
        triptych.chat(texts[7], system=rules, choices=["good", "bad"]).probability, abs=1e-4
    )


def test_an_interrupted_run_goes_on_and_asks_only_what_is_new_or_changed(app, script, tmp_path, monkeypatch):
    script("Yes.")
    asked, chat, checkpoint = [], app.generation.chat, tmp_path / "run.db"
    monkeypatch.setattr(app.generation, "chat", lambda *given: asked.append(given[0].messages[0].text) or chat(*given))
    rows = [f"Row {number}" for number in range(9)]

    def interrupted():
        yield rows[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        triptych.batch(interrupted(), checkpoint=checkpoint, **GREEDY)
    assert [each.text for each in triptych.batch(rows, checkpoint=checkpoint, **GREEDY)] == ["Yes."] * 9
    triptych.batch([*rows[:8], "Another"], checkpoint=checkpoint, **GREEDY)
    assert sorted(asked) == sorted([*rows, "Another"])
    triptych.batch(rows[:1], checkpoint=checkpoint, **GREEDY | {"max_tokens": 7})
    assert len(asked) == 11


def test_an_interrupt_ends_the_rows_that_are_running(app, script):
    script("word " * 2000, delay=0.01)

    def interrupted():
        yield from ["Hi"] * 5
        eventually(lambda: app.backend().engine.scheduler.running)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        triptych.batch(interrupted(), max_tokens=30, progress=False)
    assert len(app.generation.admission) == 0


def test_a_checkpoint_is_one_runs_and_never_another_file(tmp_path):
    (tmp_path / "notes.txt").write_text("My notes, which are long enough to be no empty database. " * 9)
    held = Journal(tmp_path / "run.db")
    for name, told in (("run.db", "another run is using it"), ("notes.txt", "not a database")):
        with pytest.raises(triptych.InvalidRequestError, match=told):
            triptych.batch(["Hi"], checkpoint=tmp_path / name, progress=False)
    held.close()
    assert (tmp_path / "notes.txt").read_text().startswith("My notes")


def test_memory_does_not_grow_with_the_rows_and_a_busy_server_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_run, "ROWS_AHEAD", 64)
    monkeypatch.setattr(BusyError, "retry_after", "0")
    refusals, sizes = [BusyError("Later")], []

    def answer(row, _):
        if row == 5 and refusals:
            raise refusals.pop()
        return {"text": f"{row:1000}"}

    tracemalloc.start()
    run = batch_run.BatchRun(answer, None, "", Journal(tmp_path / "run.db"))
    for number, (row, result) in enumerate(run.results(range(6000), lambda: None)):
        assert number == row == int(result["text"])
        if number in (1500, 5900):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 1_000_000


def test_a_frames_labels_are_the_values_that_were_given():
    replies = triptych.batch(["Is ice cold?"], choices=[True, False], progress=False)
    assert replies.to_pandas().label.tolist() == [replies[0].label] in ([True], [False])


def test_files_may_be_any_iterator_and_an_mcp_config_only_a_path(script, tmp_path):
    script("Yes.")
    (tmp_path / "a.txt").write_text("The code is 47.")
    assert triptych.chat("Well?", files=map(str, tmp_path.iterdir())).text == "Yes."
    assert "47" in script.prompt
    with pytest.raises(triptych.InvalidRequestError, match="path"):
        triptych.chat("Hi", mcp_config={"mcpServers": {}})
