"""Downloads through Xet, with the real client against the mock Hub."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.apps import eventually
from tests.support.asking import generation_for
from tests.support.checkpoints import REPO, SHARDS, fetched
from tests.support.mock_hub import etag_of
from triptych.errors import ModelLoadError
from triptych.streams.stream import Stream


def xet_threads():
    return {task for task in Path("/proc/self/task").glob("*") if "xet" in read_name(task)}


def read_name(task):
    with suppress(OSError):
        return (task / "comm").read_text()
    return ""


def test_weights_come_whole_and_leave_no_threads_or_words(xet, files, capfd):
    before = xet_threads()
    assert all((fetched() / name).read_bytes() == (files / name).read_bytes() for name in SHARDS)
    assert not set(SHARDS) & set(xet.downloads())
    assert not list(xet.cache.rglob("*.incomplete*"))
    eventually(lambda: xet_threads() <= before, 20)
    assert capfd.readouterr().err == ""


def test_a_cancelled_pull_stops_in_silence_and_spares_the_hosts_own_download(xet, files, capfd):
    xet.repos["the/hosts"] = {"own.safetensors": (own := b"the host's" * 99)}
    hosts_began, hung_up = threading.Event(), []

    def hold_the_hosts(request):
        hosts_began.set()
        xet.released.wait()
        xet._as_xet(request)

    def trickle(request):
        request.reply(b"", 206, Content_Length=10**6)
        xet.stalled.set()
        request.connection.settimeout(60)
        hung_up.append(request.rfile.read(1) == b"")

    xet.faults = {f"block/{etag_of('own.safetensors', own)}": hold_the_hosts, "block/": trickle}
    with ThreadPoolExecutor() as host:
        hosts = host.submit(huggingface_hub.hf_hub_download, "the/hosts", "own.safetensors")
        try:
            generation_for("unused/model").pull(REPO, stream := Stream())
            assert xet.stalled.wait(60)
            assert hosts_began.wait(60)
            stream.cancel()
            eventually(lambda: hung_up and not list(xet.cache.glob("*/*someone*/*.triptych")), 20)
            eventually(lambda: not list(xet.cache.glob("*someone*/blobs/*.incomplete")), 20)
        finally:
            xet.released.set()
        assert Path(hosts.result()).read_bytes() == own
    assert all(hung_up)
    assert "Traceback" not in capfd.readouterr().err
    xet.faults = {}
    assert (fetched() / SHARDS[0]).read_bytes() == (files / SHARDS[0]).read_bytes()


@pytest.mark.parametrize(
    ("call", "status", "cause"), [("/xet/token", 429, "rate limit"), ("/reconstructions/", 403, "refused.*403")]
)
def test_a_refusal_gives_its_cause(xet, files, call, status, cause):
    xet.faults[call] = lambda request: request.reply({}, status, Retry_After="300" * (status == 429))
    with pytest.raises(ModelLoadError, match=cause):
        fetched()
