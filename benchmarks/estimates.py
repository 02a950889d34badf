"""The picker's expected speed beside the real one: one stream, at the page's temperature, on a short prompt.

python benchmarks/estimates.py int8 MODEL...
"""

import os
import statistics
import sys
import time

from shortlist import sizes_of, skeleton_of
from timing import SUBJECTS, essay
from transformers import AutoConfig

import triptych
from triptych.library.shared import shared_generation
from triptych.serving.machine import Survey
from triptych.serving.shortlist import QUANTIZATIONS
from triptych.serving.suggestions import tokens_a_second

TOKENS = 24


def compare(model: str, quantization: str) -> None:
    options = {"model": model, "temperature": 0.7, "max_tokens": TOKENS, "ignore_eos": True}
    real = statistics.median(triptych.chat(essay(each), **options).stats.tokens_per_second for each in SUBJECTS[:3])
    generation = shared_generation()
    survey = Survey(generation.settings, generation.directory)
    while not (machine := survey.machine):
        survey.renew()
        time.sleep(0.1)
    read_mb = sizes_of(skeleton_of(AutoConfig.from_pretrained(model)))[1][QUANTIZATIONS.index(quantization)]
    expected = tokens_a_second(read_mb * 1e6, quantization, machine)
    print(
        f"{model}, {quantization}: {read_mb} MB a token at {machine.bandwidth / 1e9:.1f} GB/s.",
        f"Expected {expected:.1f} tokens/s, real {real:.1f} ({expected / real - 1:+.0%})",
        flush=True,
    )
    triptych.unload()


if __name__ == "__main__":
    os.environ["TRIPTYCH_QUANTIZATION"] = sys.argv[1]
    for name in sys.argv[2:]:
        compare(name, sys.argv[1])
