"""A batch loses no row, and replaces nothing that it did not write."""

import csv
import json
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.apps import launched, user
from tests.support.tiny_chat import changed, saved, tiny_pair
from triptych.cli import batch_command
from triptych.cli.options import Asking, Venue
from triptych.cli.served import Served
from triptych.errors import InvalidRequestError
from triptych.streams.answer import Answer

# What 0.2.0 left of `triptych batch in.csv out.csv --model model --max-tokens 4 --temperature 2`.
VERSION_1 = """
PRAGMA application_id = 1416784240; PRAGMA user_version = 1;
CREATE TABLE results (row INTEGER PRIMARY KEY, asked BLOB, result TEXT);
INSERT INTO results VALUES
(-1, X'', '"[''in.csv'', None, None, {''temperature'': 2.0, ''max_tokens'': 4, ''model'': ''model''}]"'),
(0, X'FC103C2CE52142688FBB8E9C8FF1424568E460E7E1491762334988BDFC10F055',
    '{"answer": " corro expository pray diabetes", "finish_reason": "length", "error": null}'),
(2, X'A5B6581B9937ED53495F51BF83FBFE58A363C8AB6EE001575A3DDEE05E996938',
    '{"answer": "omonas JSON Pompe foreigners", "finish_reason": "length", "error": null}');
"""
UNFINISHED = "id,prompt\n1,Name a fruit.\n2,\n3,Name a river.\n"  # its second row fails, so the checkpoint stays
RANDOM = Asking(temperature=2.0, max_tokens=4)


@pytest.fixture
def batch(app, tmp_path, monkeypatch):
    """The command in this process, where a test can act between its rows."""
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(UNFINISHED)

    def run(source="in.csv", target="out.csv", **options):
        options = {"asking": RANDOM, "place": Venue(url=app.url)} | options
        return batch_command.batch(Path(source), Path(target), **options)

    return run


@pytest.fixture
def on_row(monkeypatch):
    """Rows are answered with their own prompts, and `act` runs as row number `at` is asked."""

    def arrange(at, act):
        asked = []

        def answer(_, body, stream):
            asked.append(stream)
            stream.prompt = body["messages"][-1]["content"]
            if len(asked) > at and asked[at] is stream:
                act()

        def finished(stream):
            (whole := Answer()).choices[0].text = stream.prompt
            return whole

        monkeypatch.setattr(Served, "chat", answer)
        monkeypatch.setattr("triptych.cli.tables.row_kinds.finished_answer", finished)

    return arrange


def column(name="answer"):
    with open("out.csv", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_an_input_that_is_saved_again_meanwhile_gives_the_rows_of_the_start(batch, on_row, capsys):
    prompts = [f"Row {number} {'.' * 20}" for number in range(1300)]
    Path("in.csv").write_text("\n".join(["prompt", *prompts]))
    on_row(0, lambda: Path("in.csv").write_text("\n".join(["prompt", *prompts[::-1], "One more"])))
    assert batch() == 0
    assert column("prompt") == column() == prompts
    assert "saved again" in capsys.readouterr().err


def test_a_reordered_input_is_resumed(batch):
    batch()
    fruit, _, river = column()
    Path("in.csv").write_text("id,prompt\n3,Name a river.\n1,Name a fruit.\n")
    assert (batch(), column()) == (0, [river, fruit])


def test_an_output_that_was_edited_is_not_written_over(batch):
    batch()
    first = column()
    Path("out.csv").write_text(mine := Path("out.csv").read_text() + "4,My own row\n")
    with pytest.raises(InvalidRequestError, match="has been changed"):
        batch()
    assert Path("out.csv").rename("mine.csv").read_text() == mine
    assert (batch(), column()) == (1, first)


def test_an_output_that_appears_or_is_replaced_meanwhile_is_left_alone(batch, on_row):
    def save():
        Path("saving").write_text("Mine")
        Path("saving").replace("out.csv")

    for at, told in ((0, "is there"), (1, "while the batch wrote it")):
        on_row(at, save)
        with pytest.raises(InvalidRequestError, match=told):
            batch(prompt=f"{at} {{prompt}}")
        assert (Path("out.csv").read_text(), Path("out.csv.checkpoint").exists()) == ("Mine", True)
        Path("out.csv").unlink()


def test_a_stray_checkpoint_is_no_leave_to_replace_an_output(batch):
    Path("out.csv").write_text("Mine")
    Path("out.csv.checkpoint").touch()
    with pytest.raises(InvalidRequestError, match="--overwrite"):
        batch()
    assert Path("out.csv").read_text() == "Mine"


def test_overwrite_loses_no_answers_to_a_refusal_or_to_the_same_command(batch):
    batch()
    first = column()
    with pytest.raises(InvalidRequestError, match="from 0 to 2"):
        batch(overwrite=True, asking=Asking(temperature=9))
    assert (batch(), column()) == (1, first)
    batch(overwrite=True)
    assert (second := column()) != first
    assert (batch(overwrite=True), column()) == (1, second)


def test_the_checkpoint_is_private_and_the_output_as_private_as_the_input(batch):
    os.chmod("in.csv", 0o600)
    batch()
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()} == {0o600}


def test_a_server_with_another_model_behind_its_url_is_asked_again(batch, tmp_path):
    with launched(chat_model=(folder := saved(pair := tiny_pair(), tmp_path / "model"))) as server:
        batch(place=Venue(url=server.url))
        first = column()
        assert (batch(place=Venue(url=server.url)), column()) == (1, first)
        saved(changed(pair), folder)
        batch(place=Venue(url=server.url))
    assert set(column()) & set(first) == {""}


def test_a_checkpoint_of_version_1_is_resumed_and_from_then_on_knows_the_weights(batch, tmp_path, caplog):
    saved(pair := tiny_pair(), "model")
    with closing(sqlite3.connect("out.csv.checkpoint")) as database:
        database.executescript(VERSION_1)
    Path("out.csv").write_text("id,prompt,answer,finish_reason,error\n")
    stored = [" corro expository pray diabetes", "", "omonas JSON Pompe foreigners"]
    assert (batch(place=Venue(model="model")), column()) == (1, stored)
    assert "did not note the weights" in caplog.text
    saved(changed(pair), "model")
    batch(place=Venue(model="model"))
    assert set(column()) & set(stored) == {""}


def test_rows_and_openais_lines_are_greedy_unless_told_otherwise(batch, app):
    story, short = "Tell me a story.", Asking(max_tokens=12)
    greedy = app.chat(story).choices[0].message.content
    Path("in.csv").write_text("prompt\n" + f"{story}\n" * 4)
    batch(asking=short)
    assert column() == [greedy] * 4
    bodies = [{"messages": user(story)} | told for told in ({}, {}, {}, {"temperature": 2})]
    Path("in.jsonl").write_text("\n".join(json.dumps({"custom_id": "a", "body": body}) for body in bodies))
    batch("in.jsonl", asking=short, overwrite=True)
    assert [text == greedy for text in column()] == [True, True, True, False]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("labels.txt", "\ufeffgood, or fair\r\n\r\n bad \r\n".encode()),
        ("labels.txt", "good, or fair\nbad".encode("utf-16")),
        ("labels", b'"good, or fair", bad\n'),
        ("labels.csv", b'"good, or fair",\nbad,\n'),
        ("labels.json", b'["good, or fair",\n"bad"]'),
    ],
)
def test_labels_come_from_a_file(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert Asking(choices=[str(tmp_path / name)]).body() == {"choices": ["good, or fair", "bad"]}


def test_a_lone_label_is_refused_and_a_table_has_the_labels_total(batch):
    Path("one.txt").write_text("yes\n")
    for given, told in (("absent.txt", "one label, and no file"), ("one.txt", "at least two")):
        with pytest.raises(InvalidRequestError, match=told):
            batch(asking=Asking(choices=[given]))
    Path("two.txt").write_text("yes\nno\n")
    batch(asking=Asking(choices=["two.txt"]))
    assert (column("label")[0] in ("yes", "no"), 0 < float(column("total_probability")[0]) < 1) == (True, True)
