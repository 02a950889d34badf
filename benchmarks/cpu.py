"""Triptych beside llama-server on the CPU, as one table.

    python benchmarks/cpu.py --f16 http://127.0.0.1:8081/v1 --q8 http://127.0.0.1:8082/v1 --q4 http://127.0.0.1:8083/v1

It starts Triptych itself, with speculation off. With --default, it starts it with no flags, beside --q4 alone.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from quality import mean_kl
from timing import MODEL, SUBJECTS, Server, essay, started, unseen_text, user

ROWS = {
    "one": "One stream, tokens/s",
    "eight": "Eight streams, tokens/s",
    "cold": "Cold first token after {context:,} tokens, s",
    "deep": "One stream after those, tokens/s",
    "next": "First token of the next turn, s",
}
PEERS = {"auto": ("q4", "Q4_K_M"), "none": ("f16", "F16"), "int8": ("q8", "Q8_0"), "int4": ("q4", "Q4_K_M")}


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


def print_row(title: str, cells: list[tuple[str, str, str]]) -> None:
    print(f"| {title} | {' | '.join(cell for three in cells for cell in three)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, weights in dict(PEERS.values()).items():
        parser.add_argument(f"--{flag}", metavar="URL", help=f"llama-server with {weights} weights")
    parser.add_argument("--default", action="store_true")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--gguf", help="the peers' files, with {} for the type, to measure their KL too")
    parser.add_argument("--context", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-quality", action="store_true")
    given = parser.parse_args()

    columns, bandwidths = {}, {}
    for quantization, (flag, _) in PEERS.items():
        if (peer_url := getattr(given, flag)) and given.default == (quantization == "auto"):
            flags = () if given.default else ("--device", "cpu", "--quantization", quantization, "--no-speculation")
            with started("--chat-model", given.model, *flags) as (url, _):
                ours, peer = Server(f"{url}/v1", given.model), Server(peer_url, given.model)
                columns[quantization] = compare(ours, peer, given.context, given.rounds)
            bandwidths[quantization] = memory_bandwidth()

    print_row(given.model, [(f"`{name}`", PEERS[name][1], "gain") for name in columns])
    print("|---" * (1 + 3 * len(columns)) + "|")
    for row, title in ROWS.items():
        pairs = [column[row] for column in columns.values()]
        cells = [(f"{a:.3g}", f"{b:.3g}", f"{a / b if 'tokens/s' in title else b / a:.2f}x") for a, b in pairs]
        print_row(title.format(context=given.context), cells)
    if given.no_quality or given.default:
        return
    files = {name: given.gguf.format(PEERS[name][1]) for name in columns if given.gguf and name != "none"}
    quality = mean_kl(given.model, [*columns, *files.values()])
    theirs = {name: (f"{quality[file][0]:.2g}", f"{os.path.getsize(file) / 1e6:,.0f}") for name, file in files.items()}
    shares = {name: column["one"][0] * quality[name][1] / bandwidths[name] for name, column in columns.items()}
    print_row("One stream, of the memory bandwidth", [(f"{share:.0%}", "", "") for share in shares.values()])
    for at, title, form in (
        (0, "Mean KL from float32", "{:.2g}".format),
        (1, "Weights, MB", lambda n: f"{n / 1e6:,.0f}"),
    ):
        print_row(title, [(form(quality[name][at]), theirs.get(name, ("", ""))[at], "") for name in columns])


if __name__ == "__main__":
    main()
