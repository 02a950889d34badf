"""A request to continue texts, with no chat template."""

from typing import Annotated, Any, Self

from pydantic import SkipValidation, ValidationInfo, model_validator

from triptych.requests.constraints import Unsupported
from triptych.requests.inputs import Name, TextsOrIds
from triptych.requests.json_schemas import AnswerSchema
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import MAX_BIASED_TOKENS, SamplingOptions, TopLogprobs
from triptych.types import CompletionRequest


class CompletionBody(SamplingOptions):
    suffix: Annotated[None, Unsupported(unless=("",))] = None
    best_of: SkipValidation[int | None] = None
    chat_template_kwargs: Annotated[None, Unsupported(unless=({},), hint="a completion uses no chat template")] = None
    logprobs: TopLogprobs | None = None
    prompt: TextsOrIds
    model: Name = "default"
    response_format: AnswerSchema = None
    echo: bool = False

    def options(self) -> dict[str, Any]:
        return super().options() | ({} if self.logprobs is None else {"top_logprobs": self.logprobs})

    def request(self) -> CompletionRequest:
        options, stated = self.options(), frozenset(self.model_fields_set)
        return CompletionRequest(self.prompt, self.model, options, self.response_format, self.echo, stated=stated)

    @model_validator(mode="after")
    def _within_limits(self, info: ValidationInfo[Any]) -> Self:
        Unsupported((self.samples,), hint="use n, or beams in generation_config").check(self.best_of, "best_of")
        biased = sum(len(self.options().get(name, ())) for name in ("logit_bias", "suppress_tokens"))
        if len(self.prompt) * biased > 4 * MAX_BIASED_TOKENS:
            raise fault("has too many entries for so many prompts", "logit_bias")
        if len(self.prompt) * self.samples > (most := info.context.max_messages):
            raise fault(f"times the number of prompts is over the limit of {most}", "n")
        return self
