"""A Hub that refuses, falls silent or drops a download, and what that leaves in the cache."""

import errno
import subprocess
import sys
import threading
from contextlib import contextmanager

import huggingface_hub
import pytest
from tqdm import TMonitor, tqdm

from tests.support.apps import eventually
from tests.support.checkpoints import REPO, SHARDS, Waiter, fetched
from tests.support.mock_hub import COMMIT, etag_of
from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.models import hub_cache, hub_calls
from triptych.models.hub import Checkpoint
from triptych.models.names import Source

WEIGHTS = f"GET .*{SHARDS[1]}"


def litter(hub):
    return list(hub.cache.rglob("*.incomplete*"))


@contextmanager
def downloading_elsewhere(hub, ours=False):
    """Another process, half way through a shard."""
    hub.faults[WEIGHTS], shard = hub.half_then_stall, hub.repos[REPO][SHARDS[1]]
    program = f"import huggingface_hub; huggingface_hub.hf_hub_download({REPO!r}, {SHARDS[1]!r})"
    program = "from tests.support.checkpoints import fetched; fetched()" if ours else program
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            assert hub.stalled.wait(120)
            eventually(lambda: not ours or list(hub.cache.rglob(f"{etag_of(SHARDS[1], shard)}.*.triptych")))
            hub.faults.clear()
            yield process
        finally:
            process.kill()


def test_a_download_leaves_no_thread_to_watch_its_bars(hub, files, monkeypatch):
    # A watcher that an earlier test started would be shared, and so hide new ones.
    monkeypatch.setattr(tqdm, "monitor", None)
    before = set(threading.enumerate())
    fetched()
    started = set(threading.enumerate()) - before
    watched = [each.tqdm_cls for each in started if isinstance(each, TMonitor)]
    assert not [bar for bar in watched if bar.__module__.startswith("triptych")]


@pytest.mark.parametrize(
    ("status", "code", "error", "advice"),
    [
        (403, "GatedRepo", ModelLoadError, "Accept its terms"),
        (404, "RepoNotFound", ModelNotFoundError, "HF_TOKEN"),
        (403, "", ModelNotFoundError, "refused.*403"),
        (404, "RevisionNotFound", ModelNotFoundError, "revision 'main'"),
        (429, "", ModelLoadError, "rate limit.*429.*HF_TOKEN"),
        (451, "", ModelLoadError, "no longer gives out"),
        (407, "", ModelLoadError, "proxy.*407"),
        (500, "", ModelLoadError, "the Hub is failing.*500"),
    ],
)
def test_a_model_that_cannot_be_had_says_what_to_do(hub, status, code, error, advice):
    hub.faults[""] = lambda request: request.reply({}, status, X_Error_Code=code)
    with pytest.raises(error, match=advice):
        Checkpoint(Source(REPO))


@pytest.mark.parametrize("call", [f"{REPO}$", "/tree/", f"HEAD .*{SHARDS[1]}", WEIGHTS])
@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=280'}, "rate limit.*in 280 seconds.*HF_TOKEN"),
        (503, {"Retry_After": "90"}, "is failing.*in 90 seconds"),
        (401, {"X_Error_Message": "Invalid credentials in Authorization header"}, "rejects the token"),
    ],
)
def test_a_long_wait_or_a_bad_token_is_said_at_once(hub, files, call, status, headers, cause):
    hub.faults[call] = lambda request: request.reply(b"", status, **headers)
    with pytest.raises(ModelLoadError, match=cause):
        fetched()


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "", f"refused {SHARDS[1]}.*403.*Not in your region"),
        (401, "", f"refused {SHARDS[1]}.*401.*HF_TOKEN"),
        (403, "GatedRepo", "Accept its terms"),
        (404, "EntryNotFound", f"has no {SHARDS[1]}"),
    ],
)
def test_a_refusal_of_the_weights_alone_gives_its_cause(hub, files, method, status, code, cause):
    headers = {"X_Error_Code": code, "X_Error_Message": "Not in your region"}
    hub.faults[f"{method} .*{SHARDS[1]}"] = lambda request: request.reply(b"", status, **headers)
    with pytest.raises(ModelLoadError, match=cause):
        fetched()


@pytest.mark.parametrize("call", [f"{REPO}$", "/revision/", "/tree/", "HEAD .*config.json", f"HEAD .*{SHARDS[0]}"])
def test_a_call_that_is_never_answered_times_out_and_the_next_load_tries_again(hub, files, monkeypatch, call):
    hub.faults[call] = hub.silence
    with monkeypatch.context() as patch:
        patch.setattr(hub_calls, "HUB_TIMEOUT", 2)
        with pytest.raises(ModelLoadError, match="did not answer"):
            fetched()
    assert hub.stalled.is_set()
    hub.faults.clear()
    assert (fetched() / SHARDS[0]).read_bytes() == (files / SHARDS[0]).read_bytes()


def test_the_hosts_own_calls_to_the_hub_get_no_timeout(hub, files):
    fetched()
    response = huggingface_hub.get_session().get(f"{hub.url}/api/models/{REPO}")
    assert response.request.extensions["timeout"]["read"] is None


def test_a_dropped_download_leaves_nothing_and_the_next_load_tries_again(hub, files):
    hub.faults[WEIGHTS] = lambda request: request.reply(b"a part", Content_Length=999)
    with pytest.raises(ModelLoadError, match=f"{SHARDS[1]}.*connection"):
        fetched()
    assert not litter(hub)
    hub.faults.clear()
    assert fetched()


def test_a_full_disk_is_named_and_leaves_nothing(hub, files, monkeypatch):
    def fill(url, file, **_):
        file.write(b"a part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", fill)
    with pytest.raises(ModelLoadError, match=f"No space left on device.*{hub.cache}"):
        fetched()
    assert not litter(hub)


@pytest.mark.parametrize("ours", [True, False])
def test_what_a_killed_process_left_is_removed_only_if_that_was_triptych(hub, files, ours):
    with downloading_elsewhere(hub, ours):
        pass
    assert (left := litter(hub))
    fetched()
    assert litter(hub) == ([] if ours else left)


def test_the_hosts_own_partial_file_is_not_removed_at_exit(hub):
    (blobs := hub.cache / "models--a--b/blobs").mkdir(parents=True)
    with (blobs / "abc.123.incomplete").open("wb"):
        hub_cache.remove_own_downloads()
    assert litter(hub)


@pytest.mark.parametrize("ours", [True, False])
def test_another_process_s_download_is_left_alone(hub, files, ours):
    with downloading_elsewhere(hub, ours) as process:
        Checkpoint(Source(REPO))
        assert litter(hub)
        hub.released.set()
        assert process.wait(120) == 0
    fetched()
    assert hub.downloads().count(SHARDS[1]) == 1


def test_a_download_shows_progress_and_then_needs_no_network(tmp_path, monkeypatch):
    waiter, source = Waiter(), Source("sentence-transformers/all-MiniLM-L6-v2")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folder = Checkpoint(source).fetch_weights(waiter)
    assert waiter.reports[-2:] == [("downloading", "91 of 91 MB"), ("loading", "")]
    monkeypatch.setattr("httpx2.Client.send", lambda *_, **__: pytest.fail("it used the network"))
    assert Checkpoint(source).fetch_weights(Waiter()) == folder


def test_a_mirror_that_lists_only_branches_serves(files, hub):
    hub.faults[f"/tree/{COMMIT}"] = lambda request: request.reply({}, 404)
    huggingface_hub.hf_hub_download(REPO, SHARDS[0])  # as another program left it
    for _ in range(2):
        assert all((fetched() / name).exists() for name in (*SHARDS, "tokenizer.json"))
    assert len(hub.downloads()) == len(set(hub.downloads()))
