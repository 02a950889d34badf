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
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None}
