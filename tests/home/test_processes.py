"""Real processes that write at once, are killed, and run out of disk. What they called saved must be there."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import home_writer
from tests.support.histories import save
from triptych.home import erasing
from triptych.home.history import History

ENV = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def command(home, *arguments):
    return [sys.executable, home_writer.__file__, str(home), *map(str, arguments)]


def start(home, *arguments, **options):
    return subprocess.Popen(command(home, *arguments), stdout=subprocess.PIPE, env=ENV, text=True, **options)


def assert_kept(history, names, size=100):
    erasing.tidy(history.database)
    turns = {turn["id"]: turn for turn in history.of_conversation("turns", "shared")}
    assert names
    assert turns.keys() >= set(names)
    for name, turn in turns.items():
        assert history.files.read(*turn["files"])[0] == home_writer.attachment(name, size)
    assert "shared" in history.ids_with(" ".join(names[-60:]))
    with history.database.writing() as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        connection.execute("INSERT INTO word_index (word_index, rank) VALUES ('integrity-check', 1)")
    assert history.database.set_aside() == []


def test_processes_and_threads_at_once_on_a_new_home(history):
    writers = [start(history.database.home, name, 5) for name in "abc"]

    def meanwhile(name):
        while any(writer.poll() is None for writer in writers):
            save(history, name, "Hello")
            assert history.summaries("hello")
            erasing.tidy(history.database)
            time.sleep(0.1)

    with ThreadPoolExecutor() as threads:
        list(threads.map(meanwhile, "xy"))
    names = [name for writer in writers for name in writer.communicate()[0].split()]
    assert len(names) == 15
    assert_kept(history, names)


@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.heavy)])
def test_a_kill_at_any_moment(history, rounds):
    names = []
    for at in range(rounds):
        writers = [start(history.database.home, f"{name}{at}") for name in "ab"]
        for lag, writer in enumerate(writers):
            names += writer.stdout.readline().split()
            time.sleep((2 * at + lag) * 0.0037 % 0.05)  # so that the kills fall on different steps
            writer.kill()
            names += writer.communicate()[0].split()
            assert writer.returncode == -9
    assert_kept(history, names)


def test_a_database_that_can_grow_no_more(history):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    writer = start(history.database.home, "a", 0, 50_000, stderr=subprocess.PIPE, preexec_fn=limit)
    names, error = writer.communicate()
    assert f"{history.database.home} cannot be written" in error
    assert_kept(history, names.split(), 50_000)


def on_a_small_disk(disk, script):
    """In a mount namespace of its own."""
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=700k none {shlex.quote(str(disk))} && eval "$0"']
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    return subprocess.run([*mount, script], env=ENV, capture_output=True, text=True)


def test_a_disk_that_is_full_and_then_read_only(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    read = f"from triptych.home.history import *; print(len(History(Path({str(disk)!r})).ids_with('a-0')))"
    steps = [
        command(disk, "a", 0, 50_000),
        ["mount", "-o", "remount,ro", str(disk)],
        command(disk, "b"),
        [sys.executable, "-c", read],
        ["cp", "-r", str(disk), str(tmp_path / "copy")],
    ]
    ran = on_a_small_disk(disk, "; ".join(map(shlex.join, steps)))
    *names, found = ran.stdout.split()
    full, read_only = ran.stderr.splitlines()
    assert ("full" in full or "No space" in full, "Read-only" in read_only, int(found) >= 1) == (True, True, True)
    assert_kept(History(tmp_path / "copy"), names, 50_000)
