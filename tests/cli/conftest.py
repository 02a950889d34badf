import io
import logging
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.support.apps import ROOT
from triptych.cli.commands import main
from triptych.cli.served import ServerTransport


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


class Printed(NamedTuple):
    out: str
    err: str


@pytest.fixture
def run(command, capsys, monkeypatch):
    """As `shell`, but in this process, which spares each command its start."""
    transports, start = [], ServerTransport.__init__
    monkeypatch.setattr(ServerTransport, "__init__", lambda *given: (transports.append(given[0]), start(*given))[1])
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)

    def run(*arguments, piped=b"", status=0):
        monkeypatch.setattr(sys, "argv", ["triptych", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        with pytest.raises(SystemExit) as ended:
            main()
        (out, err), code = capsys.readouterr(), ended.value.code
        err, code = (f"{err}{code}\n", 1) if isinstance(code, str) else (err, code)
        assert code == status, err
        return Printed(out, err)

    yield run
    for transport in transports:
        transport.close()
