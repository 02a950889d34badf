"""The cores and memory that control groups allow, and a host program that is left as it was."""

import subprocess
import sys

import pytest
import torch

from tests.support.apps import CHAT
from triptych.models import cgroups, hardware

GB = 10**9
V2 = "30 1 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 1 0:27 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct
32 1 0:28 {root} {top}/mem rw - cgroup none rw,memory"""


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "cores", "memory"),
    [
        (V2, "/", "0::/a/b", {"a/b/cpu.max": "100000 100000", "a/b/memory.max": GB}, 1, GB),
        (V2, "/", "0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "350000 100000", "a/memory.high": GB}, 3, GB),
        (V2, "/", "0::/a", {"a/memory.max": 2 * GB, "memory.max": GB, "other/cpu.max": "1 1"}, 8, GB),
        (V2, "/", "0::/", {"cpu.max": "50000 100000", "memory.max": "max"}, 1, None),
        (V2, "/pod", "0::/pod/job", {"job/cpu.max": "2 1"}, 2, None),
        (V2, "/", "0::/../../elsewhere", {"cpu.max": "2 1"}, 2, None),
        (
            V1,
            "/",
            "4:memory:/slurm/job\n3:cpuset:/\n2:cpu,cpuacct:/unit\n0::/",
            {"cpu/unit/cpu.cfs_quota_us": 200, "cpu/unit/cpu.cfs_period_us": 100, "cpu/cpu.cfs_quota_us": -1}
            | {"cpu/cpu.cfs_period_us": 100, "mem/slurm/memory.limit_in_bytes": GB},
            2,
            GB,
        ),
        (V1, "/docker/1", "4:memory:/docker/1", {"mem/memory.limit_in_bytes": GB}, 8, GB),
        ("", "/", "", {}, 8, None),
    ],
)
def test_the_tightest_limit_of_the_group_and_its_parents_holds(
    tmp_path, monkeypatch, mounts, root, groups, files, cores, memory
):
    for name, value in files.items():
        (path := tmp_path / "c groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=rf"{tmp_path}/c\040groups"))
    (tmp_path / "cgroup").write_text(groups)
    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("CPU_CORES", raising=False)
    assert hardware.allowed_cores() == cores
    assert hardware.total_memory(torch.device("cpu")) == (memory or hardware.psutil.virtual_memory().total)


HOST = f"""
import logging, os, random, threading, warnings
import huggingface_hub, numpy, PIL.Image, torch, transformers, transformers.modeling_utils
from transformers.utils.logging import set_tqdm_hook, tqdm

def state():
    threads = []
    (other := threading.Thread(target=lambda: threads.append(torch.get_num_threads()))).start()
    other.join()
    with tqdm(file=open(os.devnull, "w")) as bar:
        bars = type(bar), bar.disable, huggingface_hub.utils.are_progress_bars_disabled(), set_tqdm_hook(None)
    loggers = map(logging.getLogger, ("", "transformers", "huggingface_hub"))
    levels = [(each.level, each.handlers[:]) for each in loggers]
    seeds = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    plugins = sorted(PIL.Image.registered_extensions())
    return dict(threads=threads, bars=bars, levels=levels, seeds=seeds, plugins=plugins, grad=torch.is_grad_enabled())

torch.set_num_threads(3)
before = state()
import triptych
from triptych.engine.loop import Engine
seen, advance = set(), Engine._advance
Engine._advance = lambda engine: (seen.add(torch.get_num_threads()), advance(engine))
triptych.chat("Hi", model={CHAT!r}, max_tokens=2)
triptych.embed("Hi")
assert not (changed := [name for name, value in state().items() if value != before[name]]), changed
assert seen == {{1}}, seen
"""


def test_the_host_program_is_left_as_it_was_while_our_threads_keep_to_the_limit(monkeypatch):
    monkeypatch.setenv("CPU_CORES", "1")
    monkeypatch.setenv("TRIPTYCH_DEVICE", "cpu")
    done = subprocess.run([sys.executable, "-c", HOST], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Loading weights" not in done.stderr
