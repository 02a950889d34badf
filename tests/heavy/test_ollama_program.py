"""Ollama's own command-line client, unchanged."""

import json
import shutil
import subprocess

import pytest

from tests.support.apps import CHAT

PROGRAM = shutil.which("ollama")
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not PROGRAM, reason="ollama is not on the PATH")]


def test_its_commands(app, script, tmp_path):
    def ollama(*arguments):
        env = {"HOME": str(tmp_path), "OLLAMA_HOST": app.url, "OLLAMA_NO_CLOUD": "1"}
        return subprocess.run([PROGRAM, *arguments], env=env, input="", capture_output=True, text=True, timeout=120)

    script("Paris.")
    assert f"{CHAT}:latest" in ollama("list").stdout
    assert "8192" in ollama("show", CHAT).stdout
    assert ollama("run", CHAT, "The capital of France?").stdout.strip() == "Paris."
    assert "success" in ollama("pull", CHAT).stderr
    assert "does not delete" in ollama("cp", CHAT, "mine").stderr

    embedder = app.generation.catalog.roles["embedding_model"].name
    assert len(json.loads(ollama("run", embedder, "A cat.").stdout)) == 384
    assert embedder in ollama("ps").stdout
    assert ollama("stop", embedder).returncode == 0
    assert embedder not in ollama("ps").stdout
