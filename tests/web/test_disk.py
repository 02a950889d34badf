"""The disk fills up while the app runs."""

import pytest
from gradio_client import Client

from tests.support.files import no_room
from tests.web.test_page_guard import upload

TOLD = "temporary folder is full or read-only"


def test_an_upload_is_refused_and_leaves_nothing(app):
    folder = app.server._files.folder
    before = set(folder.iterdir())
    with no_room(100_000):
        refused = upload(app, bytes(300_000))
    assert (refused.status_code, TOLD in refused.json()["error"]) == (507, True)
    assert str(folder) not in refused.text
    assert set(folder.iterdir()) <= before
    assert upload(app, bytes(300_000)).status_code == 200


def test_a_recording_for_the_api(app):
    with no_room(100_000):
        refused = app.http.post("/v1/audio/transcriptions", files={"file": bytes(3_000_000)})
    assert (refused.status_code, TOLD in refused.json()["error"]["message"]) == (507, True)


def test_generated_sound(app):
    client, folder = Client(app.url, verbose=False), app.server._files.folder
    assert client.predict("Hello.", api_name="/speak")
    before = set(folder.iterdir())
    with no_room(100_000), pytest.raises(Exception, match=TOLD):
        client.predict("Good morning to you. " * 4, api_name="/speak")
    assert set(folder.iterdir()) <= before
