"""The cache on disk across real restarts, with the default model and no flag but its place."""

import os
import subprocess
import sys

import pytest

from tests.support.apps import ROOT, spawned
from triptych.home.owner import owner_token

pytestmark = pytest.mark.heavy
LONG = (ROOT / "LICENSE").read_text()


def test_a_server_finds_what_a_command_and_the_last_server_read(tmp_path, monkeypatch):
    def ask(text):
        reply = app.chat(text, logprobs=True, extra_headers={"Authorization": f"Bearer {owner_token(tmp_path)}"})
        return reply.usage.prompt_tokens_details.cached_tokens / reply.usage.prompt_tokens, reply.choices

    monkeypatch.delenv("TRIPTYCH_DISK_CACHE_GB")
    monkeypatch.setenv("TRIPTYCH_HOME", str(tmp_path))
    command = [sys.executable, "-m", "triptych", "chat", "--max-tokens", "1", LONG]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "modules")}, input=b"", check=True)
    with spawned() as app:
        assert ask(LONG)[0] > 0.9
        share, answer = ask(f"Summarize: {LONG}")
        assert share < 0.1
    with spawned() as app:
        share, again = ask(f"Summarize: {LONG}")
        assert (share > 0.9, again) == (True, answer)
