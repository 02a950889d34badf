"""32 clients mix chat, pictures, audio, schemas and disconnects against a new app, on the smallest models.

    python benchmarks/soak.py --minutes 20

It fails on a hang, a server error, a greedy answer that differs from the one given alone, or growth after warm-up.
"""

import argparse
import base64
import io
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from PIL import Image
from timing import SUBJECTS, Server, essay, started, unseen_text, user

FLAGS = (
    *("--chat-model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--vision-model", "HuggingFaceTB/SmolVLM-256M-Instruct"),
    *("--asr-model", "openai/whisper-tiny", "--prefix-cache-gb", "0.1", "--model-timeout", "0"),
)
CLIENTS = 32
SOUND = (Path(__file__).parents[1] / "modules/triptych/ui/static/capital.mp3").read_bytes()
SHAPE = {
    "type": "object",
    "properties": {"count": {"enum": [1, 2, 3]}},
    "required": ["count"],
    "additionalProperties": False,
}


def picture_question(colour: str) -> list[Any]:
    file = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [user([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What colour is it?"}])]


class Traffic:
    """Each kind of request returns whether its answer was right."""

    def __init__(self, server: Server) -> None:
        self._server = server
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
        return json.loads(self._server.ask(unseen_text(20), 30, response_format=shape, temperature=1).text)[
            "count"
        ] in (1, 2, 3)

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
    with started(*FLAGS) as (url, child):
        traffic, process = Traffic(Server(f"{url}/v1", "default")), psutil.Process(child.pid)
        kinds = [traffic.chat, traffic.schema, traffic.disconnect, traffic.picture, traffic.audio]
        deadline = time.monotonic() + seconds

        def client(_: int) -> Counter[str]:
            outcomes: Counter[str] = Counter()
            while time.monotonic() < deadline:
                [kind] = random.choices(kinds, weights=(16, 8, 8, 3, 1))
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
