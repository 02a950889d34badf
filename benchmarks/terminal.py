"""Whole commands at 10,000 conversations, and what saving costs a terminal's answer.

python benchmarks/terminal.py [HOME]    # a HOME keeps the conversations for the next run
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from history import fill
from timing import essay, medians, started

from triptych.home.history import History

TRIPTYCH = [sys.executable, "-m", "triptych"]


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([*TRIPTYCH, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - began


def main(home: Path) -> None:
    fill(history := History(home))
    at_home, newest = ["--home", str(home)], history.summaries(limit=1)[0]["id"]
    listings = [
        [],
        ["the"],
        ["zeppelin"],
        ["value", "of", "object"],
        [newest],
        [newest, "--format", "json"],
        ["-n", "0"],
    ]
    commands = {" ".join(["history", *each]): ["history", *each, *at_home] for each in listings}
    commands |= {"--help": ["--help"], "models": ["models", *at_home]}
    with started(*at_home, "--no-speculation") as (url, _):
        short = ["chat", "Hello", "--max-tokens", "1", "--url", url, *at_home]
        long = ["chat", essay("tides"), "--max-tokens", "300", "--ignore-eos", "true", "--url", url, *at_home]
        seconds(*short)  # so that no loading is timed
        commands |= {"1 token": short, "1 token, temporary": [*short, "--temporary"]}
        commands |= {"300 tokens": long, "300 tokens, temporary": [*long, "--temporary"]}
        for name, taken in medians(5, **{name: partial(seconds, *each) for name, each in commands.items()}).items():
            print(f"| {name} | {taken:.2f} s |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1] if sys.argv[1:] else folder))
