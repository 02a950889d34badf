"""Memory over many loads, bitsandbytes, and generated requests: pip install bitsandbytes schemathesis."""

import subprocess
import sys

import psutil
import pytest

from tests.support.apps import CHAT, eventually, launched, spawned

pytestmark = pytest.mark.heavy


def test_twenty_loads_and_unloads_end_where_the_first_did():
    with spawned("--chat-model", CHAT, "--model-timeout", "0.2", "--tabs", "chat") as app:
        process, sizes = psutil.Process(app.process.pid), []
        eventually(lambda: "Unloaded" in app.log())
        for cycle in range(20):
            assert app.chat(max_tokens=2).choices
            loaded = process.memory_info().rss
            eventually(lambda cycle=cycle: app.log().count("Unloaded") == cycle + 2)
            sizes.append(
                eventually(lambda loaded=loaded: (size := process.memory_info().rss) < loaded - 250e6 and size)
            )
        print(f"MB: {sizes[0] / 1e6:.0f} at first, {sizes[-1] / 1e6:.0f} at last, {loaded / 1e6:.0f} loaded")
        assert sizes[-1] - sizes[0] < 100e6


@pytest.mark.parametrize("quantization", ["bnb-4bit", "bnb-8bit"])
def test_bitsandbytes(quantization):
    with launched(quantization=quantization, bnb_4bit_use_double_quant=True, tabs="chat") as app:
        assert "Paris" in app.chat("What is the capital of France?").choices[0].message.content


def test_schemathesis_finds_no_server_error(tmp_path):
    # As a public app, it serves only its own models, so no generated name is looked up on the Hub.
    short = tmp_path / "models.toml"
    short.write_text(f"[models.short]\nsource = '{CHAT}'\ndefaults = {{ max_tokens = 4 }}")
    # With no images allowed, no generated URL is fetched either.
    limits = "--max-images 0 --max-speech-characters 60 --max-choices 3 --max-beams 3 --cache-gb 0.03".split()
    flags = ("--config", str(short), "--force-model", "short", "--tabs", "chat", *limits)
    with spawned(*flags, env={"SPACE_ID": "a/b"}) as app:
        checks = "--checks not_a_server_error --max-examples 200 --seed 1 --request-timeout 120".split()
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{app.url}/v1/openapi.json", *checks]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert "Traceback" not in app.log()
