"""Real processes share the folder of the KV cache on disk, and are killed as they write."""

import json
import signal
import subprocess
import sys

import pytest
import torch

from triptych.engine.kv.disk_files import tensor_file
from triptych.engine.kv.disk_store import HEADER_BYTES, DiskStore
from triptych.streams.stream import OWNERS_SALT

BLOCK_BYTES, CAPACITY = 50_000, 6_000_000
WRITER = f"""
import pathlib, resource, signal, sys, torch
from triptych.engine.kv.disk_store import DiskStore
from triptych.engine.tensor_files import TensorFile
from triptych.streams.stream import OWNERS_SALT

store = DiskStore(pathlib.Path(sys.argv[1]), {CAPACITY})

def add(end):
    path = store.path("blocks", end, b"")
    assert store.add(TensorFile(path, f"blocks/{{path.stem}}", [torch.full([{BLOCK_BYTES}], end).byte()]), ())

print(OWNERS_SALT, flush=True)
for line in sys.stdin:
    for end in range(*map(int, line.split())):
        add(end)
    print(flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the system kills it inside its next write
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
add(255)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal")
def test_two_processes_keep_one_bound_and_leave_nothing_wrong_when_killed(tmp_path):
    command, pipes = [sys.executable, "-c", WRITER, tmp_path], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    store = DiskStore(tmp_path, CAPACITY)

    def write_at_once(*ranges):
        for writer, ends in zip(writers, ranges, strict=True):
            writer.stdin.write(ends)
            writer.stdin.flush()
        assert [writer.stdout.readline() for writer in writers] == [b"\n"] * 2

    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        writers = first, second
        assert {writer.stdout.readline().decode().strip() for writer in writers} == {OWNERS_SALT}
        write_at_once(b"1 101\n", b"100 0 -1\n")
        assert json.loads((tmp_path / "ledger.json").read_text())["written"] == 100 * (BLOCK_BYTES + HEADER_BYTES)
        write_at_once(b"101 150\n", b"150 200\n")
    assert [writer.returncode for writer in writers] == [-signal.SIGXFSZ] * 2
    assert list(tmp_path.glob("blocks/.*"))
    store.trim()
    paths = list((tmp_path / "blocks").iterdir())
    assert 0.8 * CAPACITY < sum(path.stat().st_size for path in paths) <= CAPACITY
    for path in paths:
        assert tensor_file(path, [read := torch.empty(BLOCK_BYTES, dtype=torch.uint8)]).read()
        assert read.unique().tolist() == [int(path.name.partition("-")[0])]
