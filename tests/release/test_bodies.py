"""bodies.jsonl holds bodies, each with the status, `param` and `code` that the release gave it. 202 is "accepted"."""

import json
from pathlib import Path

from tests.support.routes import without_models
from triptych.media import sound_files

RECORDED = Path(__file__).parent / "0.1.0" / "bodies.jsonl"
LIMITS = {"max_messages": 8, "max_stop_strings": 8, "max_images": 2, "max_speech_characters": 100}
UPLOADS = {"<wav>": sound_files.wav(bytes(64)), "<junk>": b"x"}


def outcome(http, path, body):
    if "/audio/trans" in path:
        form = {name: ("a", UPLOADS[value]) if value in UPLOADS else (None, value) for name, value in body.items()}
        response = http.post(path, files=form)
    else:
        response = http.post(path, json=body)
    error = response.json()["error"]
    return [response.status_code, error["param"], error["code"]]


def test_bodies_are_taken_and_refused_as_they_were():
    rows = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    with without_models(**LIMITS) as lax, without_models(**LIMITS, strict=True) as strict:
        now = [[*row[:3], *outcome(strict if row[1] == "strict" else lax, row[0], row[2])] for row in rows]
    assert now == rows
