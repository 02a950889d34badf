import subprocess
import sys

import pytest

from tests.support.apps import ROOT


@pytest.fixture
def command(app, tmp_path, monkeypatch):
    """The program's words, for a shell in `tmp_path` that is pointed at the app."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIPTYCH_URL", app.url)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "modules"))
    return [sys.executable, "-m", "triptych"]


@pytest.fixture
def shell(command):
    """Runs it with no terminal. `status` is what it must exit with."""

    def run(*arguments, piped=b"", status=0):
        done = subprocess.run(
            [*command, *map(str, arguments)], input=piped, capture_output=True, start_new_session=True, check=False
        )
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        assert (done.returncode, "Traceback" in done.err) == (status, False), done.err
        return done

    return run
