"""The home folder at 10,000 conversations, over HTTP: listing, searching, saving beside a stream, and deleting.

python benchmarks/history.py [HOME]    # a HOME keeps the conversations for the next run
"""

import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics

import httpx2
from timing import Server, essay, started, user

from triptych.home.history import History, new_summary
from triptych.home.owner import owner_token
from triptych.home.records import Change, new_id, now

CONVERSATIONS, AT_ONCE = 10_000, 100
SPAN = 8  # tokens
QUERIES = {
    "a common word": "the",
    "a common letter": "e",
    "three common words": "value of object",
    "a word in one conversation": "zeppelin",
    "a part of that word": "eppel",
    "a rare word of common trigrams": "thention",
    "two rare letters": "qz",
    "two Chinese characters": "鼈甲",
}


class Language:
    """Words drawn by Zipf's law, so that the index sees common, rare and unique ones."""

    def __init__(self, words: list[str], space: str) -> None:
        self._words, self._space = words, space
        self._weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(self, length: int) -> str:
        def sentence() -> str:
            return self._space.join(random.choices(self._words, cum_weights=self._weights, k=12))

        return ". ".join(sentence() for _ in range(1 + int(random.expovariate(12 / length))))


def languages() -> tuple[Language, Language]:
    known = [word for word, _ in Counter(re.findall(r"[A-Za-z]+", " ".join(topics.values()))).most_common()]
    coined = [random.choice(known)[:5] + random.choice(known)[-4:] for _ in range(60_000)]
    return Language(known + coined, " "), Language([chr(0x4E00 + at) for at in range(3500)], "")


def conversation(number: int, language: Language) -> Iterator[Change]:
    """On average four questions of 40 words, and answers of 300, each with the HTML that the page keeps of it."""
    summary, parent = new_summary(updated=now() - 10**6 * (CONVERSATIONS - number), opening=language.text(12)[:80]), ""
    for at in range(2 * (1 + int(random.expovariate(1 / 3.5)))):
        text = language.text(300 if at % 2 else 40) + " zeppelin qz 鼈甲" * (number == at == 0)
        message = {"role": "assistant" if at % 2 else "user", "content": text}
        turn = {"id": new_id(), "conversation": summary["id"], "parent": parent, "created": at, "message": message}
        yield Change("turns", parent := turn["id"], turn | {"details": {}, "files": [], "html": text * (at % 2)})
    yield Change("conversations", summary["id"], summary)


def fill(history: History) -> None:
    random.seed(0)
    english, chinese = languages()
    for start in range(len(history.read("conversations")), CONVERSATIONS, AT_ONCE):
        numbers = range(start, min(start + AT_ONCE, CONVERSATIONS))
        history.write(change for at in numbers for change in conversation(at, english if at % 10 else chinese))


def milliseconds(name: str, ask: Callable[[], httpx2.Response], rounds: int = 7) -> None:
    times = [1000 * ask().raise_for_status().elapsed.total_seconds() for _ in range(rounds)]
    print(f"| {name} | {statistics.median(times):.0f} ms | {max(times):.0f} ms |", flush=True)


def save(owner: httpx2.Client, summary: dict, words: int) -> httpx2.Response:
    message = {"role": "assistant", "content": "word " * words}
    turn = {"id": "growing", "conversation": summary["id"], "parent": "", "created": 0, "message": message}
    change = {"table": "turns", "id": "growing", "record": turn | {"html": message["content"], "isUnfinished": True}}
    return owner.post("write", json={"changes": [change]})


def time_lost(server: Server, work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that one `work` takes from a stream, and their standard error.

    Whole runs differ by more than it costs. So each span of tokens in which it runs is set against the next, without.
    """
    options = {"model": "default", "max_tokens": 1000, "stream": True, "extra_body": {"ignore_eos": True}}
    losses = []
    with ThreadPoolExecutor(1) as page:
        for _ in range(3):
            marks = []
            for at, _ in enumerate(server.client.chat.completions.create(messages=[user(essay("tides"))], **options)):
                if at % SPAN == 0:
                    marks.append(time.perf_counter())
                if at % (2 * SPAN) == 0:
                    page.submit(work)
            losses += [2 * marks[at + 1] - marks[at] - marks[at + 2] for at in range(2, len(marks) - 2, 2)]
    return statistics.mean(losses), statistics.stdev(losses) / len(losses) ** 0.5


def main(home: Path) -> None:
    fill(history := History(home))
    print(f"The database has {history.database.path.stat().st_size / 1e6:.0f} MB.\n| | Median | Slowest |")
    with started("--home", str(home), "--no-speculation") as (url, _):
        owner = httpx2.Client(base_url=f"{url}/gradio_api/page/home/", timeout=60)
        owner.headers["x-triptych-browser"] = owner_token(home)
        (server := Server(f"{url}/v1", "default")).ask("Hello", 8)  # so that no loading is timed
        milliseconds("The newest 50", partial(owner.get, "conversations"))
        milliseconds("All summaries", partial(owner.post, "read", json={"table": "conversations"}))
        for name, words in QUERIES.items():
            milliseconds(f"{name}: 50 excerpts", partial(owner.get, "conversations", params={"words": words}))
            milliseconds(f"{name}: all ids", partial(owner.get, "search", params={"words": words}))

        (newest,), lengths = history.summaries(limit=1), iter(range(300, 10**6))
        milliseconds("Saving a growing answer", lambda: save(owner, newest, next(lengths)))

        def as_a_page() -> None:
            owner.get("changes", params={"since": save(owner, newest, next(lengths)).json()["revision"]})

        lost, error = time_lost(server, as_a_page)
        print(f"| A save and a poll each second take from a stream | {lost:.1%} ± {error:.1%} | |")
        doomed = iter(history.summaries(limit=3))
        removal = {"table": "conversations", "record": None}
        milliseconds(
            "Deleting for good",
            lambda: owner.post("write", json={"changes": [removal | {"id": next(doomed)["id"]}]}),
            3,
        )
    began = time.perf_counter()
    history.database.check()
    print(f"| The check at start | {1000 * (time.perf_counter() - began):.0f} ms | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1] if sys.argv[1:] else folder))
