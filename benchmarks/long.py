"""A long conversation on the CPU: Triptych, with speculation off, beside a llama-server that was started with -np 1.

python benchmarks/long.py http://127.0.0.1:8082/v1 --quantization int8 --tokens 7500 16000
"""

import argparse
import statistics
import tempfile
from typing import Any

from timing import MODEL, SUBJECTS, Server, essay, started, unseen_text, user

ROWS = {
    "cold": "Cold first token, s",
    "rate": "One stream after it, tokens/s",
    "other": "Another question on the same text, s",
}


def converse(server: Server, opening: dict[str, Any]) -> dict[str, float]:
    """Each question branches from the first answer, as a Retry or a new chat on one document does."""
    cold = server.ask([opening], 8)
    history = [opening, {"role": "assistant", "content": cold.text}]
    turns = [server.ask([*history, user(essay(subject))], 48) for subject in SUBJECTS[:3]]
    return {
        "cold": cold.first_token,
        "rate": statistics.median(turn.rate for turn in turns),
        "other": statistics.median(turn.first_token for turn in turns),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", help="llama-server's address")
    parser.add_argument("--quantization", default="int8")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, nargs="+", default=[7500])
    given = parser.parse_args()

    peer = Server(given.peer, given.model)
    peer.ask("Hello", 4)
    for tokens in given.tokens:
        opening = user(f"{unseen_text(tokens - 40)}\n\nWhat is this text about?")
        with tempfile.TemporaryDirectory() as home:
            flags = "--chat-model", given.model, "--quantization", given.quantization, "--home", home
            with started(*flags, "--device", "cpu", "--no-speculation") as (url, _):
                (server := Server(f"{url}/v1", given.model)).ask("Hello", 4)
                ours = converse(server, opening)
            with started(*flags, "--device", "cpu", "--no-speculation") as (url, _):
                (server := Server(f"{url}/v1", given.model)).ask("Hello", 4)
                restarted = server.ask([opening], 1).first_token
        theirs = converse(peer, opening)

        print(f"| {tokens:,} tokens | `{given.quantization}` | llama-server | gain |\n|---|---|---|---|")
        for row, title in ROWS.items():
            gain = ours[row] / theirs[row] if row == "rate" else theirs[row] / ours[row]
            print(f"| {title} | {ours[row]:.3g} | {theirs[row]:.3g} | {gain:.2f}x |")
        print(
            f"| First token after a restart, s | {restarted:.3g} | | {ours['cold'] / restarted:.0f}x cold |", flush=True
        )


if __name__ == "__main__":
    main()
