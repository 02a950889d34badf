"""Times chat requests against an OpenAI-compatible server on this machine, from the outside."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socket import create_server
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

MODEL = "ibm-granite/granite-4.0-350m"
SUBJECTS = ("tides", "clocks", "wool", "deserts", "canals", "owls", "salt", "maps", "violins")
FILLER = "a small boat left port at dawn with wood and tea for towns along our cold coast".split()  # noqa: SIM905


@dataclass(frozen=True)
class Timed:
    text: str
    tokens: int
    first_token: float
    total: float

    @property
    def rate(self) -> float:
        return (self.tokens - 1) / (self.total - self.first_token)


class Server:
    def __init__(self, base_url: str, model: str = MODEL) -> None:
        if urlsplit(base_url).hostname not in ("127.0.0.1", "localhost", "::1"):
            raise SystemExit(f"{base_url}: benchmarks run only against this machine.")
        self.client = openai.OpenAI(base_url=base_url, api_key="none", max_retries=0, timeout=900)
        self.model = model

    def ask(self, messages: str | list[Any], max_tokens: int, **options: Any) -> Timed:
        messages = [user(messages)] if isinstance(messages, str) else messages
        options = {"model": self.model, "temperature": 0, "stream_options": {"include_usage": True}} | options
        arrivals, pieces, began = [], [], time.perf_counter()
        for chunk in self.client.chat.completions.create(
            messages=messages, max_tokens=max_tokens, stream=True, **options
        ):
            usage = chunk.usage
            for choice in chunk.choices:
                if piece := choice.delta.content or getattr(choice.delta, "reasoning_content", None):
                    arrivals.append(time.perf_counter() - began)
                    pieces.append(piece)
        return Timed("".join(pieces), usage.completion_tokens, arrivals[0], time.perf_counter() - began)


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def essay(subject: str) -> str:
    return f"Write a thorough essay of many paragraphs on {subject}."


def unseen_text(tokens: int) -> str:
    """Each of these words is one token."""
    return " ".join(random.choices(FILLER, k=tokens))


def medians(rounds: int, **measures: Callable[[], float]) -> dict[str, float]:
    """The measures take turns, so that a noisy minute falls on them all."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in measures}


@contextmanager
def started(*flags: str, port: int = 0) -> Iterator[tuple[str, subprocess.Popen]]:
    """A new Triptych process and its address, as soon as it answers. Its home folder is new, unless one is named."""
    with create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, str(Path(__file__).parents[1] / "app.py"), "--port", str(port), "--log-level", "warning"]
    home = tempfile.TemporaryDirectory()
    environment = os.environ | {"TRIPTYCH_HOME": home.name}
    process = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL, env=environment)
    try:
        while process.poll() is None:
            with suppress(httpx2.TransportError):
                httpx2.get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.terminate()
        process.wait()
        home.cleanup()
