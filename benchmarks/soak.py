"""32 clients mix chat, pictures, speech, schemas and disconnects, by the API and by Gradio, on the smallest models.

    python benchmarks/soak.py --minutes 20

It fails on a hang, a server error, a greedy answer that differs from the one given alone, or growth after warm-up.
"""

import argparse
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx2
import psutil
from inputs import QUESTION, SMALLEST, picture_part, png
from timing import SUBJECTS, Server, essay, started, unseen_text, user

CLIENTS = 32
SOUND = QUESTION.read_bytes()
SHAPE = {
    "type": "object",
    "properties": {"count": {"enum": [1, 2, 3]}},
    "required": ["count"],
    "additionalProperties": False,
}


def picture_question(colour: str) -> list[Any]:
    return [user([picture_part(png(colour)), {"type": "text", "text": "What colour is it?"}])]


class Traffic:
    """Each kind of request returns whether its answer was right."""

    def __init__(self, url: str) -> None:
        self._server = server = Server(f"{url}/v1", "default")
        self._gradio = httpx2.Client(base_url=f"{url}/gradio_api", timeout=900)
        self._questions = [*([user(essay(subject))] for subject in SUBJECTS), *map(picture_question, ("red", "blue"))]
        self._alone = [server.ask(question, 16).text for question in self._questions]

    def _same_as_alone(self, which: int) -> bool:
        return self._server.ask(self._questions[which], 16).text == self._alone[which]

    def chat(self) -> bool:
        return self._same_as_alone(random.randrange(len(SUBJECTS)))

    def picture(self) -> bool:
        return self._same_as_alone(random.choice((-1, -2)))

    def audio(self) -> bool:
        return "France" in self._server.client.audio.transcriptions.create(model="whisper-1", file=("a", SOUND)).text

    def schema(self) -> bool:
        shape = {"type": "json_schema", "json_schema": {"name": "count", "schema": SHAPE}}
        answer = self._server.ask(unseen_text(20), 30, response_format=shape, temperature=1).text
        return json.loads(answer)["count"] in (1, 2, 3)

    def speech(self) -> bool:
        options: dict[str, Any] = {
            "model": "tts-1",
            "voice": "alloy",
            "response_format": random.choice(("mp3", "opus", "wav")),
        }
        return len(self._server.client.audio.speech.create(input="Good day. It rains.", **options).content) > 2000

    def page(self) -> bool:
        """Each call is a new visitor to Gradio. One in four leaves early."""
        which = random.randrange(len(SUBJECTS))
        event = {"data": [essay(SUBJECTS[which]), None, None, None, 0, 16, None]}
        event_id = self._gradio.post("/call/chat", json=event).json()["event_id"]
        with self._gradio.stream("GET", f"/call/chat/{event_id}") as reply:
            if random.random() < 0.25:
                return bool(next(reply.iter_lines()))
            last = [line for line in reply.iter_lines() if line][-1]
        return json.loads(last.removeprefix("data: ")) == [self._alone[which]]

    def disconnect(self) -> bool:
        messages = [user(unseen_text(random.randrange(60)))]
        with self._server.client.chat.completions.create(model="default", messages=messages, stream=True) as chunks:
            for _ in zip(range(random.randrange(4)), chunks, strict=False):
                pass
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = 60 * parser.parse_args().minutes
    with started(*SMALLEST) as (url, child):
        traffic, process = Traffic(url), psutil.Process(child.pid)
        kinds = [
            traffic.chat,
            traffic.schema,
            traffic.disconnect,
            traffic.page,
            traffic.picture,
            traffic.audio,
            traffic.speech,
        ]
        deadline = time.monotonic() + seconds

        def client(_: int) -> Counter[str]:
            outcomes: Counter[str] = Counter()
            while time.monotonic() < deadline:
                [kind] = random.choices(kinds, weights=(16, 8, 8, 8, 3, 1, 1))
                try:
                    outcomes[kind.__name__ + ("" if kind() else ": WRONG")] += 1
                except Exception as error:
                    outcomes[f"{kind.__name__}: FAILED {error!r}"] += 1
            return outcomes

        with ThreadPoolExecutor(CLIENTS) as threads:
            results, samples = threads.map(client, range(CLIENTS)), []
            while time.monotonic() < deadline:
                samples.append((process.memory_info().rss // 10**6, process.num_threads(), process.num_fds()))
                time.sleep(2)
            outcomes = sum(results, Counter())

    quarter = len(samples) // 4
    early, late = (
        [max(column) for column in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{outcomes.total()} requests: {dict(outcomes)}")
    print(f"Peak MB, threads and open files: {early} in the second quarter, {late} in the last")
    if any(":" in outcome for outcome in outcomes) or any(b > 1.1 * a + 5 for a, b in zip(early, late, strict=True)):
        raise SystemExit("The soak failed.")


if __name__ == "__main__":
    main()
