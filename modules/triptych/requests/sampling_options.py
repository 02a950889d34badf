"""Sampling options: OpenAI's own, laid over those of a `generation_config`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from triptych.requests.body import Body, as_mapping
from triptych.requests.constraints import FIRST_FAULT_ONLY, ONE_PARAM, Array, Limit, Range, UpTo, by_shape, check_length
from triptych.requests.json_limits import load_json
from triptych.requests.refusals import blaming, fault

MAX_STOP_LENGTH = 1000
MAX_TOKEN_ID = 2**31
MAX_BIASED_TOKENS = 300_000  # more than any vocabulary
# What `GenerationConfig.to_json_string()` adds that changes no result. Nothing is ever padded.
INERT_KEYS = ("transformers_version", "_from_model_config", "use_cache", "pad_token_id", "bos_token_id")


def _one_or_more(entry: Any, longest: Limit, alone: str) -> GetPydanticSchema:
    """`alone` is the shape of an entry that is given with no array around it."""
    one = Annotated[entry, AfterValidator(lambda value: (value,))]
    return by_shape("must be a string or an array", array=Annotated[tuple[entry, ...], Array(longest)], **{alone: one})


def _short(stop: str) -> str:
    if len(stop) > MAX_STOP_LENGTH:
        raise fault(f"is over the limit of {MAX_STOP_LENGTH} characters")
    return stop


def _biases(value: Any) -> dict[Any, Any]:
    check_length(biases := as_mapping(value), MAX_BIASED_TOKENS)
    return dict(biases)


def _token_key(key: Any) -> int:
    if not (str(key).isascii() and str(key).isdigit() and len(str(key)) < 10):
        raise fault(f"must have token ids as keys, not {str(key)[:40]!r}")
    return int(key)


def _early_stopping(value: Any) -> Any:
    if not (isinstance(value, bool) or value == "never"):
        raise fault('must be true, false or "never"')
    return value


_DISTINCT = AfterValidator(lambda entries: tuple(dict.fromkeys(entries)))

Count = Annotated[int, Range(0)]
Positive = Annotated[int, Range(1)]
Share = Annotated[float, Range(0, 1)]
TokenId = Annotated[int, Range(0, MAX_TOKEN_ID)]
Temperature = Annotated[float, Range(0, 2)]
TopK = Annotated[int, Range(-1, MAX_TOKEN_ID), AfterValidator(lambda k: max(0, k))]  # 0 and -1 both mean off
TopLogprobs = Annotated[int, Range(0, 20)]
Penalty = Annotated[float, Range(-2, 2)]
RepetitionPenalty = Annotated[float, Range(0.01, 100)]
Seed = Annotated[int, Range(-(2**63), 2**64 - 1)]
Samples = Annotated[Positive, UpTo("max_choices")]
StopStrings = Annotated[
    tuple[str, ...],
    _one_or_more(Annotated[str, AfterValidator(_short)], "max_stop_strings", "text"),
    ONE_PARAM,
    AfterValidator(lambda stops: tuple(filter(None, stops))),
]
StopTokens = Annotated[tuple[int, ...], _one_or_more(TokenId, "max_stop_strings", "other"), ONE_PARAM, _DISTINCT]
SuppressedTokens = Annotated[tuple[int, ...], _one_or_more(TokenId, MAX_BIASED_TOKENS, "other"), ONE_PARAM, _DISTINCT]
LogitBias = Annotated[
    dict[Annotated[int, PlainValidator(_token_key, json_schema_input_type=str)], Annotated[float, Range(-100, 100)]],
    FIRST_FAULT_ONLY,
    BeforeValidator(_biases),
    ONE_PARAM,
    AfterValidator(lambda biases: biases or None),
]


class GenerationConfig(Body):
    """The part of transformers' `GenerationConfig` that is honoured. Any other key is refused."""

    early_stopping: (
        Annotated[Any, PlainValidator(_early_stopping, json_schema_input_type=bool | Literal["never"])] | None
    ) = None
    top_k: TopK | None = None
    temperature: Annotated[float, Range(0, 100)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    repetition_penalty: RepetitionPenalty | None = None
    do_sample: bool | None = None
    max_tokens: Positive | None = Field(None, alias="max_new_tokens")
    max_length: Positive | None = None
    min_tokens: Count | None = Field(None, alias="min_new_tokens")
    min_length: Count | None = None
    no_repeat_ngram_size: Annotated[int, Range(0, 100)] | None = None
    stop: StopStrings | None = Field(None, alias="stop_strings")
    eos_token_id: StopTokens | None = None
    suppress_tokens: SuppressedTokens | None = None
    n: Samples | None = Field(None, alias="num_return_sequences")
    num_beams: Annotated[Positive, UpTo("max_beams")] | None = None
    length_penalty: Annotated[float, Range(-10, 10)] | None = None

    def options(self) -> dict[str, Any]:
        return _set_among(vars(self)) | ({"temperature": 0.0} if self.do_sample is False else {})


class WithGenerationConfig(Body):
    generation_config: GenerationConfig | None = None

    @field_validator("generation_config", mode="wrap", json_schema_input_type=GenerationConfig | str | None)
    @classmethod
    def _object_or_json(cls, value: Any, validate: Any, info: ValidationInfo[Any]) -> GenerationConfig | None:
        if isinstance(value, str):
            with blaming("generation_config"):
                value = load_json(value, info.context, "It")
        if config := validate(value):
            GenerationConfig.refuse_unknown(as_mapping(value), INERT_KEYS, "generation_config")
        return config

    def options(self) -> dict[str, Any]:
        """What was set, named as in `Sampling`, plus `max_length`, `min_length`, `eos_token_id` and `do_sample`."""
        return self.generation_config.options() if self.generation_config else {}


class SamplingOptions(WithGenerationConfig):
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    top_k: TopK | None = None
    temperature: Temperature | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    repetition_penalty: RepetitionPenalty | None = None
    min_tokens: Count | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: LogitBias | None = None
    seed: Seed | None = None
    stop: StopStrings | None = None
    stop_token_ids: StopTokens | None = None
    n: Samples | None = None
    early_stop_threshold: Share | None = None

    def options(self) -> dict[str, Any]:
        own = _set_among({name: getattr(self, name) for name in SamplingOptions.model_fields})
        own.pop("generation_config", None)
        if "max_completion_tokens" in own:
            own["max_tokens"] = own.pop("max_completion_tokens")
        return super().options() | own

    @property
    def samples(self) -> int:
        """Of each prompt."""
        return self.options().get("n", 1)

    @model_validator(mode="after")
    def _beams_fit(self) -> Self:
        options = self.options()
        if (beams := options.get("num_beams", 1)) > 1:
            if options.get("temperature", 0) > 0 or (options.get("do_sample") and "temperature" not in options):
                problem = "cannot be combined with sampling: leave the temperature out, or at 0"
                raise fault(problem, "generation_config.num_beams")
            if self.samples > beams:
                raise fault(f"cannot be more than the {beams} beams", "n")
        return self


def _set_among(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
