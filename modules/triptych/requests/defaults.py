"""Every default that can stand in for a request's option, merged in one place.

From weakest to strongest: the door's fallbacks, the model's generation config, `--default-seed` and the
model's table in `--config`, and the request itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from triptych.errors import InvalidRequestError
from triptych.requests.sampling_options import SamplingOptions
from triptych.settings import Limits
from triptych.types import ChatRequest, CompletionRequest, ModelKind, Options

TextRequest = TypeVar("TextRequest", ChatRequest, CompletionRequest)
LENGTHS_WITH_PROMPT = {"max_length": "max_tokens", "min_length": "min_tokens"}


@dataclass(frozen=True)
class Defaults:
    """What is set for one model, outside any request."""

    of_model: Options = field(default_factory=dict)
    configured: Options = field(default_factory=dict)
    stop: tuple[str, ...] = ()  # these hold beside a request's own
    seed: int | None = None

    def fill(self, request: TextRequest) -> TextRequest:
        """The request as a back end takes it, with nothing left to merge."""
        return replace(request, options=self.merge(request.options, request.fallback_options), fallback_options={})

    def merge(self, options: Options, fallbacks: Options) -> Options:
        chosen = {**self.configured, **options}
        if self.stop:
            chosen["stop"] = tuple(dict.fromkeys((*self.stop, *chosen.get("stop", ()))))
        if self.seed is not None:
            chosen.setdefault("seed", self.seed)
        return _giving_way({**fallbacks, **self.of_model}, chosen) | chosen


def read_configured(name: str, kind: ModelKind, table: Mapping[str, Any], limits: Limits) -> Options:
    """The `defaults` of a model in `--config`, checked as a request's options are."""
    try:
        options = SamplingOptions.read(table, limits).options()
        SamplingOptions.refuse_unknown(table)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"The defaults of {name} in --config: {error}") from None
    if options and kind != "language":
        raise InvalidRequestError(f"{name} in --config: only a language model takes defaults.")
    return options


def _giving_way(weaker: dict[str, Any], chosen: Options) -> dict[str, Any]:
    """Some choices overrule a default of another name."""
    if chosen.get("do_sample") and weaker.get("temperature") == 0:
        del weaker["temperature"]
    if chosen.get("temperature") or chosen.get("n", 1) > weaker.get("num_beams", 1):
        weaker.pop("num_beams", None)  # samples are asked for
    for with_prompt, without in LENGTHS_WITH_PROMPT.items():
        if with_prompt in chosen:
            weaker.pop(without, None)
    return weaker
