"""What a long context adds to the CPU runner's steps, which is attention's time.

python benchmarks/attention.py MODEL int8 int4 none --length 7500
"""

import argparse
import statistics
import time

import numpy as np
import torch
from quality import feed, load, long_text, runner_for

from triptych.engine.kv.cache import State
from triptych.engine.runner import Runner

# The rows of a step, and how many such steps are timed.
STEPS = {"decoding": (1, 32), "a short turn": (32, 3), "a prompt's chunk": (96, 3)}
TIMED_TOKENS = sum(rows * count for rows, count in STEPS.values())


def milliseconds(runner: Runner, state: State, text: np.ndarray, rows: int, count: int) -> float:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        feed(runner, state, text[state.length : state.length + rows])
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


@torch.inference_mode()
def measure(runner: Runner, text: np.ndarray, length: int) -> None:
    state, began = runner.cache.new_state(), time.perf_counter()
    while state.length < length:
        feed(runner, state, text[state.length : min(length, state.length + runner.chunk_tokens)])
    print(f"  reading {length:,} tokens: {time.perf_counter() - began:.1f} s")
    for name, (rows, count) in STEPS.items():
        fresh = runner.cache.new_state()
        long, short = (milliseconds(runner, each, text, rows, count) for each in (state, fresh))
        runner.cache.free(fresh)
        print(f"  {name}: {long:.1f} ms, against {short:.1f} at a text's start", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--length", type=int, default=7500)
    given = parser.parse_args()
    loaded = load(given.model)
    stored, text = loaded.take_weights(), long_text(loaded, given.length + TIMED_TOKENS)
    for variant in given.variants:
        print(variant)
        runner = runner_for(variant, stored)
        measure(runner, text, given.length)
        runner.close()


if __name__ == "__main__":
    main()
