"""A request to continue texts, with no chat template."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, SkipValidation, ValidationInfo, model_validator

from triptych.requests.answer_shapes import ShapeOptions
from triptych.requests.chat_body import BUDGET_NAMES
from triptych.requests.constraints import Unsupported
from triptych.requests.inputs import Name, TextsOrIds
from triptych.requests.other_servers import CommonExtras, refuse_misplaced
from triptych.requests.refusals import UNSUPPORTED, fault
from triptych.requests.sampling_options import MAX_BIASED_TOKENS, TopLogprobs
from triptych.types import CompletionRequest


def _text(suffix: Any) -> Any:
    if not isinstance(suffix, str):
        raise fault("is supported only as a string", code=UNSUPPORTED)
    return suffix


class CompletionBody(ShapeOptions, CommonExtras):
    suffix: Annotated[str, BeforeValidator(_text)] = ""
    add_special_tokens: Annotated[None, Unsupported(unless=(True,), hint="send token ids")] = None
    best_of: SkipValidation[int | None] = None
    chat_template_kwargs: Annotated[None, Unsupported(unless=({},), hint="a completion uses no chat template")] = None
    logprobs: TopLogprobs | None = None
    prompt: TextsOrIds
    model: Name = "default"
    echo: bool = False

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        no_budget = dict.fromkeys(BUDGET_NAMES, (-1,))
        refuse_misplaced(given, "/v1/chat/completions", tools=([],), documents=([],), top_logprobs=(0,), **no_budget)
        return super().prepare(given)

    def options(self) -> dict[str, Any]:
        return super().options() | ({} if self.logprobs is None else {"top_logprobs": self.logprobs})

    def request(self) -> CompletionRequest:
        return CompletionRequest(
            self.prompt,
            self.model,
            self.options(),
            echo=self.echo,
            stated=frozenset(self.model_fields_set),
            suffix=self.suffix or None,
            cache_salt=self.cache_salt,
            **self.shape(),
        )

    @model_validator(mode="after")
    def _within_limits(self, info: ValidationInfo[Any]) -> Self:
        Unsupported((self.samples,), hint="use n, or beams in generation_config").check(self.best_of, "best_of")
        if self.suffix and self.echo:
            raise fault("cannot be combined with echo", "suffix", UNSUPPORTED)
        biased = sum(len(self.options().get(name, ())) for name in ("logit_bias", "suppress_tokens"))
        if len(self.prompt) * biased > 4 * MAX_BIASED_TOKENS:
            raise fault("has too many entries for so many prompts", "logit_bias")
        if len(self.prompt) * self.samples > (most := info.context.max_messages):
            raise fault(f"times the number of prompts is over the limit of {most}", "n")
        return self
