"""What all of Ollama's requests for a model share: `options` and `keep_alive`."""

import math
import re
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo, field_validator

from triptych.requests import sampling_options as sampling
from triptych.requests.body import Body, as_mapping
from triptych.requests.constraints import Range, Unsupported
from triptych.requests.inputs import Name
from triptych.requests.refusals import fault

# Those that have another name here.
OUR_NAMES = {"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty", "repeat_last_n": "repetition_window"}
# They size and place Ollama's runner, or tune a sampler that is off. Here the server's flags do the first.
WITHOUT_EFFECT = (
    *("num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "draft_num_predict", "numa"),
    *("use_mmap", "use_mlock", "low_vram", "f16_kv", "logits_all", "vocab_only", "embedding_only"),
    *("mirostat_tau", "mirostat_eta", "penalize_newline"),
)
UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
AMOUNT = r"(\d+(?:\.\d*)?|\.\d+)"
SPAN = re.compile(f"{AMOUNT}({'|'.join(UNITS)})", re.ASCII)
DURATION = re.compile(f"[+-]?(({SPAN.pattern})+|{AMOUNT})", re.ASCII)
LONGEST_SECONDS = 2**63 / 1e9  # Go's longest duration, which Ollama takes as for ever


def _seconds(value: Any) -> float:
    """From a number of seconds, or a duration as Go writes it."""
    if isinstance(value, str) and len(value) < 100 and DURATION.fullmatch(value):
        spans = [float(amount) * UNITS[unit] for amount, unit in SPAN.findall(value)]
        value = (-1 if value.startswith("-") else 1) * sum(spans) if spans else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise fault('must be a number of seconds, or a duration such as "5m" or "1h30m"')
    return value if 0 <= value < LONGEST_SECONDS else math.inf


class ModelOptions(Body):
    mirostat: Annotated[None, Unsupported(unless=(0,))] = None
    tfs_z: Annotated[None, Unsupported(unless=(1,))] = None
    typical_p: Annotated[None, Unsupported(unless=(1,))] = None
    num_predict: Annotated[int, Range(-2)] | None = None
    seed: sampling.Seed | None = None
    temperature: Annotated[float, Range(0, 100)] | None = None
    top_k: sampling.TopK | None = None
    top_p: sampling.Share | None = None
    min_p: sampling.Share | None = None
    repeat_penalty: sampling.RepetitionPenalty | None = None
    repeat_last_n: Annotated[int, Range(-1, sampling.MAX_TOKEN_ID)] | None = None
    presence_penalty: sampling.Penalty | None = None
    frequency_penalty: sampling.Penalty | None = None
    stop: sampling.StopStrings | None = None

    def options(self) -> dict[str, Any]:
        """Named as in `Sampling`, and without the values that stand for "no limit" and "any seed"."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.repeat_last_n == 0:
            given["repeat_penalty"] = 1.0
        if given.get("repeat_penalty") == 1:
            given.pop("repeat_last_n", None)
        lowest = {"num_predict": 1, "repeat_last_n": 1, "seed": 0}
        return {
            OUR_NAMES.get(name, name): value
            for name, value in given.items()
            if name not in lowest or value >= lowest[name]
        }


class ForModel(Body):
    model: Name = "default"
    options: ModelOptions = ModelOptions()
    keep_alive: Annotated[float, PlainValidator(_seconds, json_schema_input_type=float | str)] | None = None

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Go's clients send an empty text for what is unset."""
        return {name: value for name, value in given.items() if value != ""}

    @field_validator("options", mode="before")
    @classmethod
    def _known_if_strict(cls, options: Any, info: ValidationInfo[Any]) -> Any:
        if info.context.strict:
            ModelOptions.refuse_unknown(as_mapping(options), WITHOUT_EFFECT, "options")
        return options
