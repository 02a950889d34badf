"""A batch takes the likeliest tokens unless it is told to draw them, so that it gives the same rows twice."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

SAMPLING_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "do_sample")
SAMPLE_COUNTS = ("n", "num_return_sequences")


def sets_sampling(options: Any) -> bool:
    """Whether a body, or its `generation_config`, has an option that a temperature of 0 would overrule or waste."""
    if isinstance(options, str):
        with suppress(ValueError, RecursionError):  # checking the request names the fault
            options = json.loads(options)
    return isinstance(options, Mapping) and (
        any(options.get(name) is not None for name in SAMPLING_OPTIONS)
        or any(options.get(name) not in (None, 1) for name in SAMPLE_COUNTS)
        or sets_sampling(options.get("generation_config"))
    )


def greedy_by_default(body: dict[str, Any]) -> dict[str, Any]:
    return body if sets_sampling(body) else body | {"temperature": 0}
