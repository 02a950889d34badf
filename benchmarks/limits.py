"""What oversized and costly input does to a new app, and how soon a signal ends it.

    python benchmarks/limits.py [oversized] [floods] [tenfold] [exit]

It fails if a refusal is slow or costly, if a flood holds up another client, or if a cost grows faster than its job.
"""

import argparse
import base64
import gzip
import io
import json
import signal
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import gradio_client
import httpx2
import openai
import psutil
from inputs import SMALLEST, file_part, pdf, picture_part, png, repeated_speech, silence_flac, video
from timing import Server, medians, started, unseen_text, user
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

MOST_SECONDS, MOST_MB = 5, 500  # for a refusal
MOST_FLOOD_MB, MOST_WAIT = 3000, 10
CHAT, JOIN = "/v1/chat/completions", "/gradio_api/queue/join"
failures: list[str] = []


@dataclass
class Cost:
    seconds: float = 0
    megabytes: float = 0  # the peak, over what the process had before


@contextmanager
def measuring(pid: int) -> Iterator[Cost]:
    process, cost, done = psutil.Process(pid), Cost(), threading.Event()
    before, began = process.memory_info().rss, time.perf_counter()

    def watch() -> None:
        while not done.wait(0.01):
            cost.megabytes = max(cost.megabytes, (process.memory_info().rss - before) / 1e6)
            if cost.megabytes > 2 * MOST_FLOOD_MB:
                process.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - began
        done.set()


def report(name: str, figures: str, passed: bool) -> None:
    print(f"{name:52}{figures}{'' if passed else '  FAILED'}", flush=True)
    failures.extend([] if passed else [name])


def chat(**fields: Any) -> dict[str, Any]:
    return {"content": json.dumps({"messages": [user("Hi")], "max_tokens": 1} | fields).encode()}


def shaped(schema: dict[str, Any]) -> dict[str, Any]:
    return chat(response_format={"type": "json_schema", "json_schema": {"name": "shape", "schema": schema}})


def gigabyte(start: bytes = b"") -> Iterator[bytes]:
    yield start
    yield from (b" " * 10**6 for _ in range(1000))


def endless_form(field: str) -> dict[str, Any]:
    start = f'--x\r\nContent-Disposition: form-data; name="{field}"; filename="a"\r\n\r\n'.encode()
    return {"content": gigabyte(start), "headers": {"Content-Type": "multipart/form-data; boundary=x"}}


def reference_chain(length: int) -> dict[str, Any]:
    links = {f"d{at}": {"allOf": [{"$ref": f"#/$defs/d{at + 1}"}]} for at in range(length)}
    return {"$defs": links | {f"d{length}": {"type": "null"}}, "$ref": "#/$defs/d0"}


def about(data: bytes) -> dict[str, Any]:
    return chat(messages=[user([file_part(data), {"type": "text", "text": "What is the code?"}])])


def word_bomb() -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        with archive.open("word/document.xml", "w") as part:
            part.writelines(gigabyte())
    return file.getvalue()


def zipped(data: bytes) -> dict[str, Any]:
    return {"content": gzip.compress(data, 1), "headers": {"Content-Encoding": "gzip"}}


def rules(count: int) -> str:
    root = "root ::= " + " | ".join(f"r{at}" for at in range(count))
    return "\n".join([root, *(f'r{at} ::= "{at}" [a-z]+ | "(" root ")"' for at in range(count))])


LONG = 60 * 10**6
OVERSIZED: dict[str, tuple[str, Callable[[], dict[str, Any]]]] = {
    "A gigabyte of JSON, of no declared size": (CHAT, lambda: {"content": gigabyte()}),
    "The same for the page": (JOIN, lambda: {"content": gigabyte()}),
    "The same as a recording": ("/v1/audio/transcriptions", lambda: endless_form("file")),
    "The same as the page's upload": ("/gradio_api/upload", lambda: endless_form("files")),
    "JSON nested a million deep": (CHAT, lambda: {"content": b"[" * 10**6}),
    "20 million JSON values": (CHAT, lambda: {"content": b"[" + b"[]," * 20 * 10**6 + b"0]"}),
    "The same for the page ": (JOIN, lambda: {"content": b'{"data":[' + b"[]," * 20 * 10**6 + b"0]}"}),
    "A message of 60 MB": (CHAT, lambda: chat(messages=[user("a " * (LONG // 2))])),
    "A name of 60 MB": (CHAT, lambda: chat(messages=[user("Hi") | {"name": "a" * LONG}])),
    "A prompt of 60 MB": ("/v1/completions", lambda: chat(prompt="a" * LONG)),
    "60 MB to embed": ("/v1/embeddings", lambda: chat(input="a" * LONG)),
    "60 MB to read aloud": ("/v1/audio/speech", lambda: chat(input="a" * LONG)),
    "260,000 characters with no space": (CHAT, lambda: chat(messages=[user("xq" * 130_000)])),
    "20,000 typed control tokens": (CHAT, lambda: chat(messages=[user("<|im_start|>" * 20_000)])),
    "4,096 messages that overfill the context": (CHAT, lambda: chat(messages=[user("<|im_end|> Hello")] * 4096)),
    "100,000 messages": (CHAT, lambda: chat(messages=[user("a")] * 100_000)),
    "400,000 parts of a message": (CHAT, lambda: chat(messages=[user([{"type": "text", "text": ""}] * 400_000)])),
    "12,000 pictures": (CHAT, lambda: chat(messages=[user([picture_part(png())] * 4000)] * 3)),
    "A PNG of 170 million pixels": (CHAT, lambda: chat(messages=[user([picture_part(png(size=13_000, mode="1"))])])),
    "A day of silence as FLAC": ("/v1/audio/transcriptions", lambda: {"files": {"file": silence_flac(86_400)}}),
    "A million choices": (CHAT, lambda: chat(n=10**6)),
    "A million beams": (CHAT, lambda: chat(generation_config={"num_beams": 10**6})),
    "A million stop strings": (CHAT, lambda: chat(stop=["a"] * 10**6)),
    "A million stop tokens": (CHAT, lambda: chat(stop_token_ids=list(range(10**6)))),
    "A million biases": (CHAT, lambda: chat(logit_bias=dict.fromkeys(range(10**6), 1))),
    "A schema of 25 MB": (CHAT, lambda: shaped({"enum": [str(n) * 50 for n in range(100_000)]})),
    "A schema that chains 15,000 references": (CHAT, lambda: shaped(reference_chain(15_000))),
    "A pattern nested 100,000 deep": (CHAT, lambda: shaped({"type": "string", "pattern": "(" * 10**5 + ")" * 10**5})),
    "A schema of 2,000 patterns": (CHAT, lambda: shaped({"patternProperties": {f"^a{n}x": {} for n in range(2000)}})),
    "A gigabyte, in gzip": (CHAT, lambda: zipped(b"".join(gigabyte()))),
    "60 MB to Anthropic's API": ("/v1/messages", lambda: chat(messages=[user("a " * (LONG // 2))])),
    "60 MB to Ollama's": ("/api/chat", lambda: chat(messages=[user("a " * (LONG // 2))], stream=False)),
    "A million texts to rerank": ("/v1/rerank", lambda: chat(query="a", documents=["a"] * 10**6)),
    "A text file of 45 MB": (CHAT, lambda: about(b"a few words " * 3_750_000)),
    "A PDF of 5,000 pages": (CHAT, lambda: about(pdf(["a"] * 5000))),
    "A Word file that unpacks to a gigabyte": (CHAT, lambda: about(word_bomb())),
    "HTML nested 200,000 deep": (CHAT, lambda: about(b"<!doctype html>" + b"<div>" * 200_000 + b"a")),
    "1,000 files": (CHAT, lambda: chat(messages=[user([file_part(b"a")] * 1000)])),
    "A video of five hours": (CHAT, lambda: about(video(18_000, rate=1, size=(16, 16)))),
    "A video of 60 million pixels a frame": (CHAT, lambda: about(video(1, size=(8192, 7424)))),
    "A grammar of a million characters": (CHAT, lambda: chat(grammar=rules(40_000))),
    "A grammar nested 40,000 deep": (CHAT, lambda: chat(grammar="root ::= " + "(" * 40_000 + '"a"' + ")" * 40_000)),
}


def oversized(url: str, pid: int) -> None:
    for name, (path, make) in OVERSIZED.items():
        arguments = make()
        with measuring(pid) as cost:
            status = httpx2.post(url + path, timeout=60, **arguments).status_code
        within = cost.seconds < MOST_SECONDS and cost.megabytes < MOST_MB
        report(name, f"{status}  {cost.seconds:5.2f} s {cost.megabytes:5.0f} MB", status in (400, 413) and within)
    events = {
        "A socket event of 100 MB": lambda: json.dumps({"type": "input_audio_buffer.append", "audio": "A" * 10**8}),
        "A socket event nested a million deep": lambda: "[" * 10**6,
    }
    for name, write in events.items():
        event = write()
        with connect(f"ws{url[4:]}/v1/realtime", compression=None) as peer, measuring(pid) as cost:
            peer.recv(60)
            try:
                peer.send(event)
                told = json.loads(peer.recv(60))["type"]
            except ConnectionClosed:
                told = "closed"
        within = cost.seconds < MOST_SECONDS and cost.megabytes < MOST_MB
        report(name, f"{told}  {cost.seconds:5.2f} s {cost.megabytes:5.0f} MB", told in ("error", "closed") and within)


def floods(url: str, pid: int) -> None:
    """Each request is within the limits. One address sends 300 at once and reads nothing, while another chats."""
    detailed = [user([picture_part(png(), "high")] * 7)]
    sound = {"type": "input_audio", "input_audio": {"data": base64.b64encode(repeated_speech(60)).decode()}}
    kinds = {
        "Long answers with 20 logprobs": (
            CHAT,
            chat(n=32, max_tokens=8000, logprobs=True, top_logprobs=20, stream=True),
        ),
        "4,096 prompts each": ("/v1/completions", chat(prompt=["a"] * 4096, max_tokens=8000)),
        "Seven detailed pictures each": (CHAT, chat(messages=detailed)),
        "A picture of 119 million pixels each": (
            CHAT,
            chat(messages=[user([picture_part(png(size=10_900, mode="1"))])]),
        ),
        "A minute of speech each": (CHAT, chat(messages=[user([sound])])),
        "Slow speech, of digits": ("/v1/audio/speech", chat(input="777777777," * 2000, speed=0.25)),
        "30 MB each, to the page": ("/gradio_api/call/chat", chat(data=["a" * (LONG // 2), *[None] * 6])),
    }
    other = Server(f"{url}/v1", "default")
    for name, (path, body) in kinds.items():
        with measuring(pid) as cost, _flooding(url + path, body["content"]) as statuses:
            waits = [(time.sleep(3), other.ask(unseen_text(20), 4).first_token)[1] for _ in range(5)]
        figures = f"another's first token {max(waits):5.2f} s {cost.megabytes:5.0f} MB  {dict(statuses)}"
        faultless = all(status < 500 for status in statuses)
        report(name, figures, faultless and max(waits) < MOST_WAIT and cost.megabytes < MOST_FLOOD_MB)
        while "triptych_requests_in_progress 0.0" not in httpx2.get(f"{url}/metrics", timeout=60).text:
            time.sleep(0.5)


@contextmanager
def _flooding(url: str, body: bytes) -> Iterator[Counter[int]]:
    statuses: Counter[int] = Counter()
    over = threading.Event()
    headers = {"X-Forwarded-For": "192.0.2.1", "Content-Type": "application/json"}  # believed from loopback
    client = httpx2.Client(headers=headers, timeout=25, limits=httpx2.Limits(max_connections=None))

    def send(_: int) -> None:
        with suppress(httpx2.TransportError), client.stream("POST", url, content=body) as response:
            statuses[response.status_code] += 1
            over.wait()

    with client, ThreadPoolExecutor(300) as threads:
        threads.map(send, range(300))
        try:
            yield statuses
        finally:
            over.set()


def tenfold(url: str, pid: int) -> None:
    """Attention grows with the square of a prompt, so text may cost somewhat over ten times as much."""
    server, shades = Server(f"{url}/v1", "default"), iter(range(256))

    def history(turns: int) -> list[Any]:
        return [{"role": ("user", "assistant")[at % 2], "content": unseen_text(20)} for at in range(2 * turns + 1)]

    def pictures(count: int) -> list[Any]:
        return [user([picture_part(png((next(shades), 0, 0))) for _ in range(count)])]

    def transcribe(seconds: int) -> None:
        server.client.audio.transcriptions.create(model="whisper-1", file=("a", repeated_speech(seconds)))

    def post(path: str, body: dict[str, Any]) -> None:
        httpx2.post(url + path, timeout=600, **body).raise_for_status()

    def texts(count: int) -> list[str]:
        return [unseen_text(200) for _ in range(count)]

    def hold_silent_call(seconds: int) -> None:
        with server.client.realtime.connect(model="gpt-realtime") as call:
            for _ in range(10 * seconds):
                call.input_audio_buffer.append(audio="A" * 6400)
            call.input_audio_buffer.clear()
            next(event for event in call if event.type == "input_audio_buffer.cleared")

    jobs: dict[str, tuple[int, float, Callable[[int], Any]]] = {
        "Prompt tokens": (400, 25, lambda size: server.ask(unseen_text(size), 4)),
        "Turns of history": (8, 25, lambda size: server.ask(history(size), 4)),
        "Pictures": (2, 13, lambda size: server.ask(pictures(size), 4)),
        "Seconds of speech": (60, 13, transcribe),
        "Pages of a PDF": (40, 13, lambda size: post(CHAT, about(pdf(texts(size))))),
        "Seconds of video": (1, 13, lambda size: post(CHAT, about(video(10 * size, shade=next(shades))))),
        "Texts to rerank": (10, 13, lambda size: post("/v1/rerank", chat(query="tea", documents=texts(size)))),
        "Megabytes in gzip": (5, 13, lambda size: post(CHAT, zipped(chat()["content"] + b" " * size * 10**6))),
        "Rules of a grammar": (30, 13, lambda size: post(CHAT, chat(grammar=rules(size + next(shades) % 9)))),
        "Seconds of a call": (20, 13, hold_silent_call),
    }
    for name, (usual, most, run) in jobs.items():
        peaks = []

        def timed(size: int, run: Callable[[int], Any] = run, peaks: list[float] = peaks) -> float:
            with measuring(pid) as cost:
                run(size)
            peaks.append(cost.megabytes)
            return cost.seconds

        small, large = medians(3, small=lambda n=usual: timed(n), large=lambda n=usual: timed(10 * n)).values()
        figures = f"{small:5.2f} s, {large:5.2f} s ({large / small:.1f}x), {max(peaks):4.0f} MB at most"
        report(f"{name}: {usual} and {10 * usual}", figures, large / small < most)


def exits() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        with started(*SMALLEST) as (url, process), _flooding(url + CHAT, chat(messages=[user("a")], n=4)["content"]):
            server = Server(f"{url}/v1", "default")
            options: dict[str, Any] = {"model": "default", "stream": True}
            streams = [
                server.client.chat.completions.create(messages=[user(unseen_text(4000))], **options) for _ in range(8)
            ]
            streams.append(server.client.audio.transcriptions.create(file=("a", repeated_speech(600)), **options))
            page = gradio_client.Client(url, verbose=False).submit(unseen_text(4000), api_name="/chat")
            httpx2.post(f"{url}/gradio_api/call/chat", json={"data": ["Nobody reads this."]})
            while not page.outputs():
                time.sleep(0.1)
            began, told = time.perf_counter(), 0
            process.send_signal(number)
            for stream in streams:
                try:
                    list(stream)
                except openai.APIError as error:
                    told += "shutting down" in str(error)
            code, seconds = process.wait(30), time.perf_counter() - began
            report(number.name, f"{seconds:5.2f} s, {told} of 9 streams told", (code, told) == (0, 9) and seconds < 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["oversized", "floods", "tenfold", "exit"])
    for part in parser.parse_args().parts:
        if part == "exit":
            exits()
            continue
        measure = {"oversized": oversized, "floods": floods, "tenfold": tenfold}[part]
        with started(*SMALLEST) as (url, process):
            server = Server(f"{url}/v1", "default")
            server.ask([user([picture_part(png())])], 2)  # each model is loaded before anything is measured
            server.ask("Hi", 2, response_format={"type": "json_object"})
            server.client.embeddings.create(model="default", input="Hi")
            httpx2.post(f"{url}/v1/models/load", json={"model": "rerank-v3.5"}, timeout=600)
            server.client.audio.speech.create(model="tts-1", voice="alloy", input="Hi")
            server.client.audio.transcriptions.create(model="whisper-1", file=("a", repeated_speech(3)))
            measure(url, process.pid)
    if failures:
        raise SystemExit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
