"""The options that vLLM and llama.cpp add to chat and completions. Each is honoured or refused."""

from collections.abc import Mapping
from typing import Annotated, Any

from triptych.requests.constraints import Range, Unsupported
from triptych.requests.refusals import UNKNOWN, fault
from triptych.requests.sampling_options import MAX_TOKEN_ID, RepetitionPenalty, SamplingOptions

_OFF, _ON, _ZERO, _ONE = (Unsupported(unless=(value,)) for value in (False, True, 0, 1))
_EMPTY = Unsupported(unless=("", [], {}))
_BEAMS = "use generation_config, with num_beams"

# Those that only tune one of these, such as `mirostat_tau`, do nothing while it is off.
NOT_HONOURED: Mapping[str, Unsupported] = {
    "use_beam_search": Unsupported((False,), _BEAMS),
    "length_penalty": Unsupported((1,), _BEAMS),
    "allowed_token_ids": Unsupported(([],), "use guided_choice"),
    "bad_words": Unsupported(([],), "use logit_bias"),
    "prompt_logprobs": Unsupported(hint="use echo and logprobs on /v1/completions"),
    "n_probs": Unsupported((0,), "use logprobs"),
    "n_cmpl": Unsupported((1,), "use n"),
    "chat_template": Unsupported(hint="the server's --chat-template sets it"),
    "lora": Unsupported(([],), "name an adapter as the model"),
    "truncate_prompt_tokens": Unsupported(),
    "repetition_detection": Unsupported(),
    "reasoning_format": Unsupported(("auto", "deepseek"), "reasoning always comes as reasoning_content"),
    "t_max_predict_ms": Unsupported((0, -1)),
    "top_n_sigma": Unsupported((0, -1)),
    "skip_special_tokens": _ON,
    "parse_tool_calls": _ON,
    **dict.fromkeys(("typical_p", "tfs_z"), _ONE),
    **dict.fromkeys(("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "n_indent", "priority"), _ZERO),
    **dict.fromkeys(("include_stop_str_in_output", "post_sampling_probs", "grammar_lazy"), _OFF),
    **dict.fromkeys(("return_token_ids", "return_tokens", "return_tokens_as_token_ids", "return_prompt_text"), _OFF),
    **dict.fromkeys(("logprob_token_ids", "logits_processors", "prompt_embeds", "response_fields"), _EMPTY),
    **dict.fromkeys(("mm_processor_kwargs", "media_io_kwargs", "reasoning_budget_message"), _EMPTY),
    **dict.fromkeys(("guided_whitespace_pattern", "structural_tag"), _EMPTY),
}


def refuse_misplaced(given: Mapping[str, Any], route: str, **harmless: tuple[Any, ...]) -> None:
    """For the options of another route, but for their `harmless` values."""
    for name, values in harmless.items():
        if name in given and given[name] not in values:
            raise fault(f"is an option of {route}, not of this route", name, UNKNOWN)


class CommonExtras(SamplingOptions):
    cache_salt: str | None = None
    ignore_eos: bool | None = None
    repeat_penalty: RepetitionPenalty | None = None
    repeat_last_n: Annotated[int, Range(-1, MAX_TOKEN_ID)] = -1  # which is every token
    n_predict: Annotated[int, Range(-1)] = -1  # which is no limit

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name, unsupported in NOT_HONOURED.items():
            unsupported.check(given.get(name), name)
        return given

    def options(self) -> dict[str, Any]:
        """OpenAI's names and ours lie over these."""
        named = {"ignore_eos": self.ignore_eos, "repetition_penalty": self.repeat_penalty}
        named["max_tokens"] = self.n_predict if self.n_predict >= 0 else None
        extras = {name: value for name, value in named.items() if value is not None}
        if self.repeat_last_n >= 0:
            extras |= {"repetition_window": self.repeat_last_n} if self.repeat_last_n else {"repetition_penalty": 1.0}
        return extras | super().options()
