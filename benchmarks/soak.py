"""32 clients use every door, with adapters, loads, unloads and disconnects, on the smallest models.

    python benchmarks/soak.py --minutes 60

It fails on a hang, a server error, a greedy answer that differs from the one given alone, or growth after warm-up.
"""

import argparse
import base64
import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import ollama
import psutil
from inputs import QUESTION, SMALLEST, as_pcm, file_part, pdf, picture_part, png, save_adapter
from timing import SUBJECTS, Server, essay, started, unseen_text, user

CLIENTS = 32
SOUND, PCM = QUESTION.read_bytes(), base64.b64encode(as_pcm(QUESTION, 24_000) + bytes(48_000)).decode()
ADAPTERS = ("first", "second")
WEIGHTS = {
    **{"chat": 8, "responses": 4, "messages": 4, "ollama": 4, "page": 6, "adapter": 6, "schema": 4, "disconnect": 6},
    **{"rerank": 2, "embed": 1, "document": 1, "picture": 2, "audio": 1, "speech": 1, "call": 1, "reload": 0.3},
}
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
        self._anthropic = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, timeout=900)
        self._ollama, self._http = ollama.Client(url, timeout=900), httpx2.Client(base_url=url, timeout=900)
        self._adapted = {name: server.ask(essay("tides"), 16, model=name).text for name in ADAPTERS}
        self._document = [user([file_part(pdf(["The door code is 4711."])), {"type": "text", "text": "The code?"}])]
        self._read_alone = server.ask(self._document, 8).text
        assert len({*self._adapted.values(), self._alone[0]}) == 3

    def _any_essay(self) -> tuple[list[Any], str]:
        return self._questions[which := random.randrange(len(SUBJECTS))], self._alone[which]

    def responses(self) -> bool:
        question, alone = self._any_essay()
        options: dict[str, Any] = {"model": "default", "temperature": 0, "max_output_tokens": 16}
        with self._server.client.responses.stream(input=question, store=False, **options) as events:
            return "".join(each.delta for each in events if each.type == "response.output_text.delta") == alone

    def messages(self) -> bool:
        question, alone = self._any_essay()
        options: dict[str, Any] = {"model": "default", "max_tokens": 16, "extra_body": {"temperature": 0}}
        with self._anthropic.messages.stream(messages=question, **options) as answer:
            return answer.get_final_text() == alone

    def ollama(self) -> bool:
        question, alone = self._any_essay()
        lines = self._ollama.chat("default", question, options={"temperature": 0, "num_predict": 16}, stream=True)
        return "".join(line.message.content or "" for line in lines) == alone

    def adapter(self) -> bool:
        return self._server.ask(essay("tides"), 16, model=(name := random.choice(ADAPTERS))).text == self._adapted[name]

    def reload(self) -> bool:
        """Others go on using the model meanwhile."""
        body = {"model": random.choice((*ADAPTERS, "rerank-v3.5", "text-embedding-3-small", "whisper-1", "tts-1"))}
        return all(self._http.post(f"/v1/models/{verb}", json=body).is_success for verb in ("unload", "load"))

    def rerank(self) -> bool:
        body = {"query": "What is the capital of France?", "documents": [unseen_text(30), "Paris is France's capital."]}
        return self._http.post("/v1/rerank", json=body).json()["results"][0]["index"] == 1

    def embed(self) -> bool:
        return (
            len(self._server.client.embeddings.create(model="default", input=unseen_text(30)).data[0].embedding) == 384
        )

    def document(self) -> bool:
        return self._server.ask(self._document, 8).text == self._read_alone

    def call(self) -> bool:
        """One in four hangs up as the answer begins."""
        last, heard, sound = random.choice(("response.created", *["response.done"] * 3)), "", False
        with self._server.client.realtime.connect(model="gpt-realtime") as call:
            call.session.update(session={"type": "realtime", "max_output_tokens": 8})
            call.input_audio_buffer.append(audio=PCM)
            for event in call:
                assert event.type != "error", event
                heard += event.transcript if event.type.endswith("input_audio_transcription.completed") else ""
                sound |= event.type == "response.output_audio.delta"
                if event.type == last:
                    return last == "response.created" or (sound and "France" in heard)
        return False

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


def with_adapters(folder: Path) -> list[str]:
    for seed, name in enumerate(ADAPTERS):
        save_adapter(folder / name, seed)
    (folder / "models.toml").write_text("".join(f"[models.{name}]\nsource = '{folder / name}'\n" for name in ADAPTERS))
    return ["--config", str(folder / "models.toml")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    seconds = 60 * parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, started(*SMALLEST, *with_adapters(Path(folder))) as (url, child):
        traffic, process = Traffic(url), psutil.Process(child.pid)
        kinds = [getattr(traffic, name) for name in WEIGHTS]
        deadline = time.monotonic() + seconds

        def client(_: int) -> Counter[str]:
            outcomes: Counter[str] = Counter()
            while time.monotonic() < deadline:
                [kind] = random.choices(kinds, list(WEIGHTS.values()))
                try:
                    assert kind(), "a wrong answer"
                    outcomes[kind.__name__] += 1
                except Exception as error:
                    outcomes[f"{kind.__name__}: FAILED"] += 1
                    print(f"{kind.__name__}: {error!r}", flush=True)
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
