"""The time to the first token through each protocol, beside that of /v1/chat/completions. The bar is 5% more.

All are asked with one plain HTTP client, so that no package's own parsing is timed.
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx2
from timing import MODEL, started, unseen_text, user

Messages = list[dict[str, Any]]
BAR = 1.05
HISTORY = [
    message for _ in range(30) for message in (user(unseen_text(10)), {"role": "assistant", "content": unseen_text(10)})
]
CHATS: dict[str, Callable[[], Messages]] = {
    "10 new tokens": lambda: [user(unseen_text(10))],
    "100 new tokens": lambda: [user(unseen_text(100))],
    "30 cached turns": lambda: [*HISTORY, user(unseen_text(10))],
}


class Door(NamedTuple):
    body: Callable[[Messages], dict[str, Any]]
    text_of: Callable[[dict[str, Any]], Any]  # in one line of its stream


GREEDY = {"temperature": 0, "num_predict": 1}
DOORS = {
    "/v1/chat/completions": Door(
        lambda messages: {"messages": messages, "max_tokens": 1, "temperature": 0},
        lambda line: line["choices"][0]["delta"].get("content"),
    ),
    "/v1/responses": Door(
        lambda messages: {"input": messages, "max_output_tokens": 1, "temperature": 0},
        lambda line: line["type"] == "response.output_text.delta",
    ),
    "/v1/messages": Door(
        lambda messages: {"messages": messages, "max_tokens": 1, "temperature": 0},
        lambda line: line["type"] == "content_block_delta",
    ),
    "/api/chat": Door(
        lambda messages: {"messages": messages, "options": GREEDY}, lambda line: line["message"]["content"]
    ),
    "/api/generate": Door(
        lambda messages: {"prompt": messages[0]["content"], "options": GREEDY}, lambda line: line["response"]
    ),
}


def first_token(http: httpx2.Client, path: str, messages: Messages) -> float | None:
    """None if that token was no text, as an end token is not."""
    body, seconds = DOORS[path].body(messages) | {"model": "default", "stream": True}, None
    began = time.perf_counter()
    with http.stream("POST", path, json=body) as response:
        for line in response.raise_for_status().iter_lines():
            arrived, data = time.perf_counter(), line.removeprefix("data:").strip()
            if seconds is None and data.startswith("{") and DOORS[path].text_of(json.loads(data)):
                seconds = arrived - began
    return seconds


def compare(http: httpx2.Client, chat: Callable[[], Messages], seconds: float) -> dict[str, list[float]]:
    """In a new order each round, so that neither noise nor a neighbour favours one."""
    paths = [path for path in DOORS if path != "/api/generate" or len(chat()) == 1]
    for path in paths:
        first_token(http, path, chat())
    times: dict[str, list[float]] = {path: [] for path in paths}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for path in random.sample(paths, len(paths)):
            if taken := first_token(http, path, chat()):
                times[path].append(taken)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seconds", type=float, default=20, help="for each kind of chat")
    arguments = parser.parse_args()
    with (
        started("--chat-model", arguments.model, "--tabs", "chat") as (url, _),
        httpx2.Client(base_url=url, timeout=600) as http,
    ):
        print("| Chat | Route | Runs | Median, ms | Against the chat route |\n|---|---|---|---|---|")
        for name, chat in CHATS.items():
            times = compare(http, chat, arguments.seconds)
            usual = statistics.median(times["/v1/chat/completions"])
            for path, taken in times.items():
                median = statistics.median(taken)
                verdict = f"{median / usual - 1:+.1%}" + (", over the bar" if median > BAR * usual else "")
                print(f"| {name} | `{path}` | {len(taken)} | {median * 1000:.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
