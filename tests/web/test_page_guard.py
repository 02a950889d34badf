"""Gradio's own routes, as a stranger would find them, and what a visit leaves behind."""

import os
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from gradio import tunneling
from gradio_client import Client, handle_file

from tests.support.apps import ROOT, eventually, launched
from tests.support.files import plain
from tests.support.servers import serving
from triptych.concurrency.quotas import FairStore
from triptych.media import fetch
from triptych.ui import uploads, visits

CHAT = "/gradio_api/call/chat"


def question(message="Hi", history=None, max_tokens=2):
    return {"data": [message, history, None, None, 0, max_tokens, None]}


def upload(app, data, **options):
    return app.http.post("/gradio_api/upload", files={"files": ("a.png", data)}, **options)


@pytest.fixture
def pictures(monkeypatch):
    """A server on loopback that counts as public."""
    monkeypatch.setattr(fetch, "is_public", lambda address: address == "127.0.0.1")
    with serving(lambda request: request.reply(plain("red") if request.path == "/red.png" else bytes(9000))) as site:
        yield site


def test_without_the_login_only_the_login_page_answers():
    with launched(api_key="a-key", tabs="chat") as app:
        for route in ("heartbeat/a", "user", "token", "cancel", "reset", "stream/a", "vibe-code", "runs"):
            for method in ("GET", "POST"):
                assert app.http.request(method, f"/gradio_api/{route}").status_code == 401
        assert "Why is the sky blue" not in app.http.get("/").text
        assert app.http.post("/login", data={"username": "a", "password": "a" * 200_000}).status_code == 413


def test_with_the_login_gradio_client_can_upload_download_and_cancel(script):
    with launched(api_key="a-key", tabs="chat") as app:
        client = Client(app.url, auth=("anyone", "a-key"), verbose=False)
        sound = client.predict("Good morning to you.", api_name="/speak")
        assert "morning" in client.predict(handle_file(sound), api_name="/transcribe")
        script("word " * 3000, delay=0.05)
        job = client.submit("Go", api_name="/chat")
        eventually(lambda: any(job.outputs()))
        job.cancel()
        eventually(lambda: not len(app.generation.admission), seconds=20)


def test_closing_ends_the_share_link_and_no_other(monkeypatch):
    with launched(tabs="chat") as app:
        ours, other = Mock(local_port=int(app.url.rpartition(":")[2])), Mock(local_port=1)
        monkeypatch.setattr(tunneling, "CURRENT_TUNNELS", [ours, other])
    assert (ours.kill.called, other.kill.called) == (True, False)


def test_it_is_no_proxy_and_has_only_the_routes_in_use(app, pictures):
    for route in (f"file={pictures.url}/red.png", f"proxy={pictures.url}", "deep_link", "component_server", "token"):
        assert app.http.get(f"/gradio_api/{route}").json()["error"] == "There is no such route."
    assert not pictures.seen


def test_a_browser_must_call_a_local_server_by_a_local_name(app):
    browser = {"User-Agent": "Mozilla/5.0"}
    for path in ("/", "/v1/models", "/metrics"):
        assert app.http.get(path, headers=browser | {"Host": "stranger.test:7860"}).status_code == 403
        assert app.http.get(path, headers={"Host": "proxy.test"}).status_code == 200
        for host in ("localhost:7860", "[::1]:7860", "app.localhost"):
            assert app.http.get(path, headers=browser | {"Host": host}).status_code == 200


def test_a_visitor_can_read_no_server_file_nor_another_apps_upload(app):
    foreign = app.server._files.folder.parent / f"foreign-{os.getpid()}.png"
    foreign.write_bytes(plain("red"))
    try:
        for path in (ROOT / "assets/page.png", foreign, app.server._files.folder / ".." / foreign.name):
            assert app.http.get(f"/gradio_api/file={path}").status_code == 403
            picture = {"path": str(path), "meta": {"_type": "gradio.FileData"}}
            event = {"data": [picture, "What?", None, None, 2, None]}
            assert app.http.post("/gradio_api/call/describe", json=event).status_code == 400
    finally:
        foreign.unlink()


def test_a_file_named_by_url_is_fetched_within_the_limits(app, pictures, monkeypatch):
    monkeypatch.setattr(app.server._files, "_largest", 5000)
    client, options = Client(app.url, verbose=False), {"temperature": 0, "max_tokens": 12, "api_name": "/describe"}
    assert "red" in client.predict(handle_file(f"{pictures.url}/red.png"), "What colour is it?", **options).lower()
    with pytest.raises(Exception, match=r"over 0\.005 MB"):
        client.predict(handle_file(f"{pictures.url}/large"), **options)


def test_the_limits_on_bodies_hold_here_too():
    with launched(max_json_mb=0.2, max_body_mb=0.5, tabs="chat") as app:
        nested = []
        for _ in range(70):
            nested = [nested]
        assert app.http.post(CHAT, json=question(history=nested)).status_code == 400
        assert app.http.post(CHAT, content=(b" " * 1000 for _ in range(300))).status_code == 413
        assert upload(app, bytes(600_000)).status_code == 413
        assert upload(app, bytes(400_000)).status_code == 200


def test_uploads_and_speech_are_deleted_when_old_and_at_exit():
    with launched(tabs="chat") as app:
        kept = app.server._files
        [uploaded] = map(Path, upload(app, plain("red")).json())
        Client(app.url, verbose=False).predict("Hello.", api_name="/speak")
        [spoken] = kept.folder.glob("*/speech.wav")
        long_ago = time.time() - uploads.LIFETIME_SECONDS - 1
        for file, others in ((spoken, [uploaded]), (uploaded, [])):
            os.utime(file.parent, (long_ago, long_ago))
            kept.sweep()
            assert list(kept.folder.glob("*/*")) == others
        upload(app, plain("blue"))
    assert not kept.folder.exists()


def test_a_sweep_deletes_only_the_folders_that_an_app_left(app, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    killed, running = uploads.Files(app.generation), uploads.Files(app.generation)
    killed.save("a", b"sound", "speech.wav")
    for name in ("triptych-main", "triptych-0123456789abcdef"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").touch()
    (tmp_path / "triptych-results.csv").touch()
    before = set(tmp_path.rglob("*"))
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    running.sweep()
    assert before - set(tmp_path.rglob("*")) == {each for each in before if each.is_relative_to(killed.folder)}


def test_a_flood_of_uploads_deletes_only_its_own(app, monkeypatch):
    monkeypatch.setattr(app.server._files, "_kept", FairStore(4 * uploads.FILE_OVERHEAD, 60))
    quiet = upload(app, b"mine").json()
    loud = [upload(app, bytes([n]), headers={"X-Forwarded-For": "192.0.2.1"}).json()[0] for n in range(6)]
    eventually(lambda: [Path(path).exists() for path in quiet + loud] == [True, *[False] * 4, True, True])


def test_the_server_forgets_a_visit_and_what_nobody_reads(app, monkeypatch):
    page, memory = app.server._page, app.generation.admission.memory
    Client(app.url, verbose=False).predict("A private word", max_tokens=2, api_name="/chat")
    eventually(lambda: not page.state_holder.session_data)

    late, unread = (app.http.post(CHAT, json=question()).json()["event_id"] for _ in range(2))
    eventually(lambda: not page._queue.event_ids_to_events and not page.state_holder.session_data)
    assert "event: complete" in app.http.get(f"{CHAT}/{late}").text
    assert memory.used
    monkeypatch.setattr(visits, "UNREAD_SECONDS", 0)
    eventually(lambda: not memory.used)
    assert page._queue.pending_messages_per_session[unread].empty()


def test_a_flood_of_events_leaves_room_for_others(script):
    with launched(max_queue=8, tabs="chat") as app:
        script("word " * 3000, delay=0.1)
        loud = {"X-Forwarded-For": "192.0.2.1"}
        replies = [app.http.post(CHAT, json=question(max_tokens=3000), headers=loud) for _ in range(40)]
        assert (replies[-1].status_code, replies[-1].headers["retry-after"]) == (429, "2")
        assert Client(app.url, verbose=False).predict("Hi", max_tokens=2, api_name="/chat") == "word word"
        assert len(app.generation.admission) == 4


def test_curl_may_leave_out_optional_inputs(app, script):
    script("Hello there")
    event_id = app.http.post(CHAT, json={"data": ["Hi"]}).json()["event_id"]
    assert app.http.get(f"{CHAT}/{event_id}").text.endswith('event: complete\ndata: ["Hello there"]\n\n')
