"""Triptych beside llama-server on the CPU, as one table.

    python benchmarks/cpu.py --q8 http://127.0.0.1:8081/v1 --f16 http://127.0.0.1:8082/v1

It starts Triptych itself, with speculation off.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from quality import mean_kl
from timing import MODEL, SUBJECTS, Server, essay, started, unseen_text, user
from transformers import AutoConfig

ROWS = {
    "one": "One stream, tokens/s",
    "eight": "Eight streams, tokens/s",
    "cold": "Cold first token after {context:,} tokens, s",
    "deep": "One stream after those, tokens/s",
    "next": "First token of the next turn, s",
}
BYTES_A_WEIGHT = {"int8": 1 + 2 / 64, "none": 2}


def one_round(server: Server, context: int) -> dict[str, float]:
    figures = {"one": server.ask(essay(SUBJECTS[0]), 96).rate}
    began = time.perf_counter()
    with ThreadPoolExecutor(8) as threads:
        tokens = sum(threads.map(lambda subject: server.ask(essay(subject), 48).tokens, SUBJECTS[1:]))
    figures["eight"] = tokens / (time.perf_counter() - began)
    chat = [user(f"{unseen_text(context - 50)}\n\nIgnore that. {essay('rain')}")]
    first = server.ask(chat, 24)
    second = server.ask([*chat, {"role": "assistant", "content": first.text}, user("Go on.")], 4)
    return figures | {"cold": first.first_token, "deep": first.rate, "next": second.first_token}


def compare(ours: Server, peer: Server, context: int, rounds: int) -> dict[str, tuple[float, ...]]:
    for server in (ours, peer):
        server.ask("Hello", 4)
    results = [[one_round(server, context) for server in (ours, peer)] for _ in range(rounds)]
    return {row: tuple(statistics.median(each[side][row] for each in results) for side in (0, 1)) for row in ROWS}


@numba.njit(nogil=True)
def _read_all(lanes: np.ndarray) -> int:
    total = 0
    for at in range(lanes.shape[1]):  # four streams at once keep more reads in flight than one
        total += lanes[0, at] ^ lanes[1, at] ^ lanes[2, at] ^ lanes[3, at]
    return total


def memory_bandwidth() -> float:
    """Bytes a second that all cores together can read: the best of ten passes over a gigabyte."""
    cores = numba.get_num_threads()
    data, best = np.ones((cores, 4, 2**25 // cores + 72), np.int64), 0.0
    with ThreadPoolExecutor(cores) as threads:
        for _ in range(10):
            began = time.perf_counter()
            list(threads.map(_read_all, data))
            best = max(best, data.nbytes / (time.perf_counter() - began))
    return best


def weights_read(model: str) -> int:
    config = AutoConfig.from_pretrained(model)
    attention = 2 * config.head_dim * (config.num_attention_heads + config.num_key_value_heads)
    return config.hidden_size * (
        config.num_hidden_layers * (attention + 3 * config.intermediate_size) + config.vocab_size
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--q8", required=True, help="llama-server with Q8_0 weights")
    parser.add_argument("--f16", required=True, help="llama-server with F16 weights")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--context", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-quality", action="store_true")
    given = parser.parse_args()

    columns, limits = {}, {}
    for quantization, peer_url in (("int8", given.q8), ("none", given.f16)):
        flags = ("--chat-model", given.model, "--device", "cpu", "--quantization", quantization, "--no-speculation")
        with started(*flags) as (url, _):
            ours, peer = Server(f"{url}/v1", given.model), Server(peer_url, given.model)
            columns[quantization] = compare(ours, peer, given.context, given.rounds)
        limits[quantization] = memory_bandwidth() / weights_read(given.model) / BYTES_A_WEIGHT[quantization]

    print(f"| {given.model} | `int8` | Q8_0 | gain | `none` | F16 | gain |\n|---|---|---|---|---|---|---|")
    for row, title in ROWS.items():
        pairs = [column[row] for column in columns.values()]
        cells = [f"{a:.3g} | {b:.3g} | {a / b if 'tokens/s' in title else b / a:.2f}x" for a, b in pairs]
        print(f"| {title.format(context=given.context)} | {' | '.join(cells)} |")
    shares = [f"{columns[name]['one'][0] / limit:.0%} of {limit:.3g}" for name, limit in limits.items()]
    print(f"| One stream, against the memory-bandwidth limit | {shares[0]} | | | {shares[1]} | | |", flush=True)
    if not given.no_quality:
        divergence = mean_kl(given.model)
        print(f"| Mean KL from float32 | {divergence['int8']:.2g} | | | {divergence['none']:.2g} | | |")


if __name__ == "__main__":
    main()
