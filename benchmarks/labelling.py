"""Labels 500 short reviews, against transformers' batched pipeline at each of its settings.

python benchmarks/labelling.py [MODEL] [--quantization int8] [--peer] [--rows 500]
"""

import argparse
import itertools
import os
import random
import time
from collections.abc import Callable

LABELS = ["positive", "negative", "neutral"]
INSTRUCTION = (
    "You sort the reviews that customers leave in a shop. A review is positive if the customer is pleased, negative "
    "if they are unhappy, and neutral if it only states facts. Answer with one word: positive, negative or neutral."
)
THINGS = ("kettle", "lamp", "winter coat", "desk chair", "novel", "phone case", "tent", "coffee grinder", "rug")
VERDICTS = {
    "positive": ("is wonderful", "works perfectly and looks great", "was worth every penny", "made my week"),
    "negative": ("broke after two days", "is a waste of money", "arrived dirty and late", "is awful"),
    "neutral": ("comes in a brown box", "is sold in three sizes", "was delivered on Monday", "weighs two kilos"),
}
OPENINGS = ("The {}", "This {}", "My new {}", "The {} that I ordered last month", "Our second {}", "Honestly, the {}")


def reviews(count: int) -> list[tuple[str, str]]:
    """Each with the label that it was written for. An order number leads, so no two share more than the instruction."""
    chance = random.Random(0)
    every = list(itertools.product(OPENINGS, THINGS, LABELS))
    return [
        (f"{chance.randrange(100, 1000)}: {opening.format(thing)} {chance.choice(VERDICTS[label])}.", label)
        for opening, thing, label in chance.choices(every, k=count)
    ]


def report(name: str, label: Callable[[list[str]], list[str]], rows: list[tuple[str, str]]) -> float:
    label(["A first one, to warm up.", "And another."])
    began = time.perf_counter()
    answers = label([text for text, _ in rows])
    rate = len(rows) / (time.perf_counter() - began)
    right = sum(answer.strip().lower().startswith(meant[:3]) for answer, (_, meant) in zip(answers, rows, strict=True))
    print(f"{name:44} {rate:6.1f} rows/s, {right} of {len(rows)} as meant", flush=True)
    return rate


def ours(model: str, rows: list[tuple[str, str]]) -> None:
    import triptych

    def label(texts: list[str]) -> list[str]:
        return [
            each.text for each in triptych.batch(texts, model=model, system=INSTRUCTION, choices=LABELS, progress=False)
        ]

    report(f"triptych, {os.environ['TRIPTYCH_QUANTIZATION']}", label, rows)


def peer(model: str, rows: list[tuple[str, str]]) -> None:
    """It writes one token, the least that it could, for rows sorted by length. Its best setting then gets all rows."""
    from transformers import logging, pipeline

    logging.set_verbosity_error()
    rates = {}
    for dtype in ("float32", "bfloat16"):
        generator = pipeline("text-generation", model, dtype=dtype, device="cpu")
        generator.tokenizer.padding_side = "left"
        for size in (4, 8, 16, 32, 64):

            def label(texts: list[str], generator: Callable = generator, size: int = size) -> list[str]:
                chats = [[{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": t}] for t in texts]
                written = generator(chats, batch_size=size, max_new_tokens=1, do_sample=False, return_full_text=False)
                return [each[0]["generated_text"] for each in written]

            name = f"transformers, {dtype}, batches of {size}"
            rates[name, label] = report(name, label, sorted(rows[:64], key=lambda row: len(row[0])))
    report(*max(rates, key=rates.__getitem__), sorted(rows, key=lambda row: len(row[0])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--quantization", default="none")
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--rows", type=int, default=500)
    given = parser.parse_args()
    os.environ["TRIPTYCH_QUANTIZATION"] = given.quantization
    (peer if given.peer else ours)(given.model, reviews(given.rows))
