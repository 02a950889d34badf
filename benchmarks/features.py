"""What speculation gains, and what sampling and starting up cost, on the default chat model."""

import time
from functools import partial

import psutil
from timing import SUBJECTS, Server, essay, medians, started

FUNCTION = """def summarize(orders):
    total = 0
    largest = None
    by_customer = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        amount = order["price"] * order["quantity"]
        total += amount
        by_customer[order["customer"]] = by_customer.get(order["customer"], 0) + amount
        if largest is None or amount > largest:
            largest = amount
    return {"total": total, "largest": largest, "by_customer": by_customer}
"""
PARAGRAPH = (
    "The old mill stands where the river bends toward the sea. For two hundred years it's wheel turned day and "
    "night, grinding the grain of every farm in the valley. When the railway came, the farmers sent there harvest "
    "to the city instead, and the miller closed his doors. Today the building holds a small museum, and on summer "
    "weekends volunteers still open the sluice so that visitors can watch the stones go round."
)
REWRITES = {
    "Rewriting a function": f"Rename this function to report, and change nothing else:\n\n```python\n{FUNCTION}```",
    "Rewriting a paragraph": f"Correct the spelling mistakes in this paragraph:\n\n{PARAGRAPH}",
}


def rate(server: Server, prompts: list[str], **options: float) -> float:
    answers = [server.ask(prompt, 128, **options) for prompt in prompts]
    return sum(each.tokens - 1 for each in answers) / sum(each.total - each.first_token for each in answers)


def row(title: str, figures: dict[str, float]) -> None:
    (first_name, first), (second_name, second) = figures.items()
    print(
        f"| {title}, tokens/s | {first:.1f} {first_name}, {second:.1f} {second_name} | {first / second:.2f}x |",
        flush=True,
    )


def main() -> None:
    for quantization in ("none", "int8"):
        began = time.perf_counter()
        with started("--quantization", quantization) as (url, process):
            on = Server(f"{url}/v1", "default")
            on.ask("Hello", 2)
            print(f"\n| `{quantization}` | | |\n|---|---|---|")
            print(f"| From starting the process to the first token | {time.perf_counter() - began:.1f} s | |")
            print(f"| Resident memory then | {psutil.Process(process.pid).memory_info().rss / 1e6:.0f} MB | |")
            with started("--quantization", quantization, "--no-speculation") as (other_url, _):
                off = Server(f"{other_url}/v1", "default")
                off.ask("Hello", 2)
                tasks = {title: [prompt] for title, prompt in REWRITES.items()}
                for title, prompts in (tasks | {"Free prose": list(map(essay, SUBJECTS[:2]))}).items():
                    row(title, medians(3, speculating=partial(rate, on, prompts), plain=partial(rate, off, prompts)))
                greedy = partial(rate, off, [essay("tides")])
                row("Sampling", medians(5, sampled=partial(greedy, temperature=0.7, top_p=0.9, seed=1), greedy=greedy))


if __name__ == "__main__":
    main()
