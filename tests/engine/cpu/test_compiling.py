"""Compiled code is kept on disk where that works, and nothing fails where it does not."""

import errno
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import caching

from triptych.engine.cpu.kernels.compiling import for_kernels, for_python

SUMS = """
import numba
import numpy as np

from triptych.engine.cpu.kernels.compiling import for_python, kernel


@numba.extending.intrinsic
def never_inline(_):  # as happens to a large kernel
    return numba.void(), lambda context, builder, *_: builder.function.attributes.add("noinline")


@kernel
def total(values, count):
    never_inline()
    result = np.float32(0)
    for i in range(count):
        result += values[i] * values[i] / (values[i] * values[i] + np.float32(1))
    return result


def prefix_sums(values, sums):
    for count in range(len(sums)):
        sums[count] = total(values, count)


values, sums = np.random.default_rng(0).standard_normal(300, np.float32), np.empty(300, np.float32)
compiled = for_python(prefix_sums, numba.float32[::1], numba.float32[::1])
compiled(values, sums)
print(sum(compiled.stats.cache_hits.values()), sums.tobytes().hex())
"""


def double(value):
    return 2 * value


def compile_both():
    """How often each came from the cache."""
    called, addressed = for_python(double, numba.int64), for_kernels(double, numba.int64(numba.int64))
    assert (called(np.int64(4)), addressed.ctypes(4)) == (8, 8)
    return sum(called.stats.cache_hits.values()), addressed.cache_hits


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_compiled_again_and_then_kept(tmp_path, suffix, kept):
    assert [compile_both(), compile_both()] == [(0, 0), (1, 1)]
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert [compile_both(), compile_both()] == [(0, 0), (1, 1)]


def test_with_a_full_disk_it_runs_uncached(monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert [compile_both(), compile_both()] == [(0, 0), (0, 0)]
    assert "No space left" in caplog.text


def test_fresh_and_cached_code_give_the_same_bits(tmp_path):
    (program := tmp_path / "sums.py").write_text(SUMS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output([sys.executable, program], env=environment).split() for _ in range(2))
    assert (fresh[0], cached[0]) == (b"0", b"1")
    assert fresh[1] == cached[1]
