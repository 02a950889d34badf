"""The home folder over HTTP. test_every_route.py checks that nobody but the owner gets in."""

import json

import httpx2
import pytest

from tests.support.apps import launched
from tests.support.histories import contents, ids, save, summary, turn
from triptych.home.history import History
from triptych.home.migrations import MIGRATIONS
from triptych.ui import home_routes
from triptych.web.callers import caller_of


def owner_of(app):
    return httpx2.Client(base_url=f"{app.url}/gradio_api/page/home/", headers={"x-triptych-browser": app.owner_token})


@pytest.fixture
def owner(app, home):
    with owner_of(app) as client:
        yield client


def write(owner, *changes):
    listed = [{"table": table, "id": record["id"], "record": record} for table, record in changes]
    return owner.post("write", content=json.dumps({"changes": listed}))


def test_records_come_back_as_they_were_sent(owner):
    odd = turn(
        "a@1.5.0",
        "a@1.5",
        "half \ud83d of 😀, a \0 and \u2028",
        created=1e300,
        files=["\ud83d ?"],
        later={"field": [1e300, None]},
    )
    records = {
        "conversations": summary("a@1.5", name="\udc00", updated=10**20),
        "turns": odd,
        "tokens": {"id": odd["id"], "conversation": "a@1.5", "tokens": [["\ud83d", 0.25, []]]},
        "transcripts": {"id": "t", "segments": []},
    }
    assert write(owner, *records.items()).json()["conversations"] == [records["conversations"]]
    for table, record in records.items():
        assert owner.post("read", json={"table": table}).json() == [record]
        assert owner.post("read", json={"table": table, "ids": ["other", record["id"]]}).json() == [record]
        assert owner.post("read", json={"table": table, "ids": []}).json() == []
    assert owner.post("read", json={"table": "turns", "conversations": ["a@1.5"]}).json() == [odd]
    assert owner.get("search", params={"words": "😀 HALF"}).json() == ["a@1.5"]


def test_pages_of_the_list_miss_none_and_repeat_none(owner, home):
    for at in range(7):
        save(home, f"c:{at}", "apple" if at % 2 else "pear", updated=at // 3 + 0.5)
    save(home, "binned", "apple", deleted=10**15)
    save(home, "picture", "apple", panel="image")

    def pages(**asked):
        reply = owner.get("conversations", params={"panel": "chat", "limit": 2} | asked).json()
        return ids(reply["conversations"]) + (pages(**asked | {"after": reply["next"]}) if reply["next"] else [])

    assert pages() == [f"c:{at}" for at in reversed(range(7))]
    assert pages(words="appl") == ["c:5", "c:3", "c:1"]
    assert pages(deleted="true") == ["binned"]
    assert len(pages(deleted="any", panel="")) == 9


def test_a_page_learns_what_another_process_wrote(owner, home):
    since = owner.get("status").json()["revision"]
    record = save(home, "a", "Hello")
    news = owner.get("changes", params={"since": since}).json()
    assert [each["record"] for each in news["changes"]] == [turn("a.0", "a", "Hello"), record]
    assert news["database"] == owner.get("status").json()["database"] != ""
    home.destroy("a")
    (removal,) = owner.get("changes", params={"since": news["revision"]}).json()["changes"]
    assert (removal["id"], removal["record"]) == ("a", None)
    assert write(owner, ("conversations", record)).json()["gone"] == ["a"]


@pytest.mark.parametrize("kind", ["text/html", "image/svg+xml", "audio/webm;codecs=opus"])
def test_a_file_is_never_served_as_a_page(owner, kind):
    owner.post("files/f", content=b"<script>alert(1)</script>", headers={"content-type": kind}).raise_for_status()
    reply = owner.get("files/f")
    assert reply.content == b"<script>alert(1)</script>"
    assert httpx2.URL("/" + reply.headers["x-file-type"]).path == f"/{kind}"
    assert reply.headers["content-type"] == "application/octet-stream"
    assert reply.headers["content-disposition"] == "attachment"
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in reply.headers["content-security-policy"]
    assert reply.headers["cache-control"] == owner.get("conversations").headers["cache-control"] == "no-store"
    assert owner.get("files/another").status_code == owner.get("files/..%2Ftriptych.db").status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        {"table": "presets", "id": "a", "record": None},
        {"table": ["turns"], "id": "a", "record": None},
        {"table": "conversations", "id": "a"},
        {"table": "conversations", "id": "é", "record": None},
        {"table": "conversations", "id": "a", "record": summary("b")},
        {"table": "conversations", "id": "a", "record": summary("a"), "base": 1},
        {"table": "conversations", "id": "a", "record": summary("a", updated="now")},
        {"table": "conversations", "id": "a", "record": summary("a", updated=10**400)},
        {"table": "conversations", "id": "a", "record": summary("a", chosen=[])},
        {"table": "turns", "id": "a", "record": turn("a", "a", "", more=float("nan"))},
        {"table": "turns", "id": "a", "record": turn("a", "a", "", more=json.loads("[" * 300 + "]" * 300))},
        {"table": "turns", "id": "a", "record": turn("a", "a", "", files="a")},
        {"table": "turns", "id": "kept.0", "record": turn("kept.0", "another", "")},
        {"table": "files", "id": "a", "record": {"id": "a"}},
    ],
)
def test_one_bad_change_refuses_them_all(owner, home, change):
    save(home, "kept", "Hello")
    good = {"table": "conversations", "id": "new", "record": summary("new")}
    assert owner.post("write", content=json.dumps({"changes": [good, change]})).status_code == 400
    assert ids(home.summaries()) == ["kept"]


def test_bad_questions_are_refused(owner):
    queries = ["limit=0", "limit=1001", "limit=x", "after=x", "deleted=1", "words=" + "+".join(map(str, range(65)))]
    assert {owner.get(f"conversations?{query}").status_code for query in queries} == {400}
    assert owner.get("changes?since=" + "9" * 19).status_code == 400
    bodies = ["", "[]", '{"table":"presets"}', '{"table":"turns","ids":"a"}', "[" * 10**5]
    bodies.append('{"table":"transcripts","conversations":[]}')
    assert {owner.post("read", content=body).status_code for body in bodies} == {400}


def test_a_body_past_the_limit_is_refused(owner, app, monkeypatch):
    monkeypatch.setattr(home_routes, "LARGEST_BODY_MB", 0.001)
    monkeypatch.setitem(vars(app.generation.settings), "max_body_mb", 0.001)
    assert [owner.post("files/f", content=bytes(size)).status_code for size in (1000, 1001)] == [200, 413]


def test_what_the_api_and_python_say_is_never_stored(app, home, library):
    import triptych

    headers = {"authorization": f"Bearer {app.owner_token}", "x-triptych-conversation": "a"}
    assert app.chat(max_tokens=1, extra_headers=headers).choices
    assert triptych.chat("Hello", max_tokens=1)
    assert not home.database.path.parent.exists()


def test_the_page_is_told_of_a_newer_database_and_of_a_damaged_one(app, owner, home):
    save(home, "a", "Hello")
    with home.database.writing() as connection:
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = contents(home.database.path.parent)
    assert owner.get("status").json()["code"] == "home_newer"
    refusal = write(owner, ("conversations", summary("b")))
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (507, "home_newer")
    assert app.chat(max_tokens=1, extra_headers={"authorization": f"Bearer {app.owner_token}"}).choices
    assert contents(home.database.path.parent) == before

    home.database.path.write_bytes(b"no database" * 100)
    status = owner.get("status").json()
    assert (status["trouble"], status["setAside"]) == ("", [str(*home.database.set_aside())])
    assert write(owner, ("conversations", summary("b"))).status_code == 200


def test_an_app_runs_where_no_home_can_be_made(app, tmp_path):
    (home := tmp_path / "link").symlink_to(tmp_path / "unplugged" / "disk")
    with launched(home=home) as homeless, owner_of(homeless) as owner:
        assert homeless.chat(max_tokens=1).choices
        assert owner.get("conversations").json() == {"conversations": [], "next": None}
        assert owner.get("status").json()["code"] == "home_unavailable"
        assert write(owner, ("conversations", summary("a"))).status_code == 507
    assert History(home).summaries() == []


def test_a_request_says_whose_it_is():
    def caller(conversation="", browser="v" * 48, **marks):
        headers = [(b"x-triptych-conversation", conversation.encode()), (b"x-triptych-browser", browser.encode())]
        return caller_of({"headers": headers, "on_disk": True} | marks)

    assert caller("a", is_owner=True, is_from_page=True).conversation == "a"
    assert len({"a", caller("a").conversation, caller("a", "w" * 48).conversation}) == 3
    asked = caller(), caller("a", is_from_page=True), caller(is_from_page=True), caller("temporary", is_owner=True)
    assert [each.on_disk for each in asked] == [True, True, False, False]
