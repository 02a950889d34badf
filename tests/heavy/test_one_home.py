"""Two real servers and a terminal's process on one home folder, with the cache on disk turned on."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from tests.home.test_processes import assert_kept, start
from tests.support.apps import CHAT, eventually, spawned, user
from tests.support.histories import ids, summary, turn
from triptych.home.history import History

pytestmark = pytest.mark.heavy


def test_they_share_it_and_a_kill_loses_nothing(tmp_path):
    history, flags = History(tmp_path), ("--home", str(tmp_path), "--chat-model", CHAT, "--disk-cache-gb", "1")
    with spawned(*flags) as first, spawned(*flags) as second:
        owner, visitor = first.owner_token, "v" * 48

        def post(app, route, body, browser=owner, **headers):
            headers["x-triptych-browser"] = browser
            return app.http.post(f"/gradio_api/page/{route}", json=body, headers=headers).raise_for_status()

        def ask(word, conversation, browser=owner):
            body = {"messages": user(f"{word} " * 1300), "settings": {"max_tokens": "2"}}
            named = {"x-triptych-conversation": conversation} if conversation else {}
            assert '"done":true' in post(first, "answer", body, browser, **named).text

        def blocks():
            return len(list(tmp_path.glob("kv-cache/blocks/*.safetensors")))

        ask("hidden", "temporary")
        ask("unnamed", None)
        ask("mine", "a")
        ask("theirs", "a", visitor)
        eventually(lambda: blocks() == 40)  # the writer takes them in order
        post(second, "forget", {"ids": ["a"]}, "w" * 48)
        assert blocks() == 40
        post(second, "forget", {"ids": ["a"]}, visitor)
        assert blocks() == 20
        post(second, "home/write", {"changes": [{"table": "conversations", "id": "a", "record": None}]})
        assert blocks() == 0
        ask("mine", "a")
        ask("other", "b")
        eventually(lambda: blocks() >= 20)
        history.destroy("b")
        assert blocks() == 0

        saved = []

        def keep_saving(app):
            with suppress(httpx2.TransportError):
                for at in itertools.count():
                    own = f"{app.url[-5:]}-{at}"
                    records = {"conversations": summary(own), "turns": turn(own, own, "Hello")}
                    changes = [{"table": table, "id": own, "record": each} for table, each in records.items()]
                    post(app, "home/write", {"changes": changes})
                    saved.append(own)

        with ThreadPoolExecutor() as threads:
            saving = threads.map(keep_saving, (first, second))
            names = start(tmp_path, "terminal", 30).communicate()[0].split()
            first.process.kill()
            second.process.kill()
            list(saving)
    assert len({own.partition("-")[0] for own in saved}) == 2
    assert set(ids(history.read("turns"))) & set(history.ids_with("hello")) >= set(saved)
    assert_kept(history, names)
