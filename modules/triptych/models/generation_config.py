"""What a model's generation config says, in the names of a request's options. Imports no torch."""

from collections.abc import Mapping
from typing import Any

from triptych.types import Options

SAME_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens"),
    *("num_beams", "length_penalty", "early_stopping"),
)
RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens", "stop_strings": "stop"}


def as_options(config: Mapping[str, Any]) -> Options:
    values = {RENAMED.get(name, name): config.get(name) for name in (*SAME_NAMES, *RENAMED)}
    if config.get("do_sample") is False:
        values["temperature"] = 0.0
    if isinstance(values["stop"], str):
        values["stop"] = [values["stop"]]
    # Only their entries of one token have an option here. transformers never bans the end token.
    ends = config.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [ends]
    if banned := [word[0] for word in config.get("bad_words_ids") or () if len(word) == 1 and word[0] not in ends]:
        values["suppress_tokens"] = [*(values["suppress_tokens"] or ()), *banned]
    biases = config.get("sequence_bias") or ()
    biases = biases.items() if isinstance(biases, dict) else biases
    values["logit_bias"] = {word[0]: bias for word, bias in biases if len(word) == 1} or None
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None}
