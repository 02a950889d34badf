"""What each kind of server honours. Most ignore a field that they do not know, so they cannot be left to refuse it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from triptych.types import Grammar

Json = dict[str, Any]

BASIC = ("temperature", "top_p", "frequency_penalty", "seed", "max_tokens")
OPENAI = (*BASIC, "presence_penalty", "logit_bias", "n")
USUAL = (*OPENAI, "top_k", "min_p", "repetition_penalty")
BATCHING = (*USUAL, "min_tokens", "stop_token_ids", "ignore_eos")
CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}


def _as_openai(schema: Mapping[str, Any]) -> Json:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def _as_vllm(key: str) -> Callable[[str], Json]:
    """Each release reads one of these spellings."""
    return lambda text: {"structured_outputs": {key: text}, f"guided_{key}": text}


def _under(key: str) -> Callable[[str], Json]:
    return lambda text: {key: text}


@dataclass(frozen=True)
class Peer:
    """The defaults are for a server that is not recognised."""

    options: tuple[str, ...] = USUAL
    renamed: Mapping[str, str] = field(default_factory=dict)  # further options, by its names for them
    extras: frozenset[str] = frozenset(["tool_choice", "chat_template_kwargs", "reasoning_effort", "suffix", "echo"])
    continuing: Json | None = None  # what makes it go on with an assistant's message
    schema: Callable[[Mapping[str, Any]], Json] = _as_openai
    completes_to_schema: bool = True
    grammars: Mapping[str, Callable[[str], Json]] = field(default_factory=dict)  # by syntax
    budget_field: str | None = None
    reasoning_fields: tuple[str, ...] = ("reasoning_content",)
    most_stops: int | None = 4  # OpenAI's limit; the others are only applied here
    refuses_long_limits: bool = False  # a `max_tokens` that the context has no room for
    takes_salt: bool = False  # as `cache_salt`
    without_cache: Json = field(default_factory=dict)  # what else keeps a request from finding another's prompt

    def grammar(self, grammar: Grammar) -> Json | None:
        return self.grammars[grammar.syntax](grammar.definition) if grammar.syntax in self.grammars else None


_ANY = Peer().extras
PEERS = {
    "triptych": Peer(
        options=(*BATCHING, "early_stop_threshold"),
        renamed={"repetition_window": "repeat_last_n"},
        extras=_ANY
        | {"raw", "documents", "generation_config", "choices", "input_type", "truncate", "max_tokens_per_doc"},
        continuing={},
        grammars={"regex": _under("regex"), "lark": _under("grammar"), "gbnf": _under("grammar")},
        budget_field="thinking_token_budget",
        most_stops=None,
        takes_salt=True,
    ),
    "vllm": Peer(
        options=BATCHING,
        extras=(_ANY | {"documents"}) - {"suffix"},
        continuing=CONTINUING,
        grammars={"regex": _as_vllm("regex"), "lark": _as_vllm("grammar"), "gbnf": _as_vllm("grammar")},
        budget_field="thinking_token_budget",
        reasoning_fields=("reasoning_content", "reasoning"),
        refuses_long_limits=True,
        takes_salt=True,
    ),
    "sglang": Peer(
        options=BATCHING,
        extras=_ANY - {"suffix"},
        continuing=CONTINUING,
        grammars={"regex": _under("regex"), "gbnf": _under("ebnf")},
        refuses_long_limits=True,
        takes_salt=True,
    ),
    "llamacpp": Peer(
        options=(*OPENAI, "top_k", "min_p", "ignore_eos"),
        renamed={"repetition_penalty": "repeat_penalty", "repetition_window": "repeat_last_n"},
        extras=_ANY - {"suffix", "echo"},
        continuing={},
        schema=lambda schema: {"json_schema": schema},  # its completions do not read `response_format`
        grammars={"gbnf": _under("grammar")},
        budget_field="thinking_budget_tokens",
        without_cache={"cache_prompt": False},
    ),
    "ollama": Peer(
        options=(*BASIC, "presence_penalty"),
        extras=frozenset(["reasoning_effort", "suffix"]),
        completes_to_schema=False,
        reasoning_fields=("reasoning",),
    ),
    "tgi": Peer(
        options=BASIC,  # it takes a presence penalty for a repetition penalty
        extras=frozenset(["tool_choice"]),
        continuing=CONTINUING,
        schema=lambda schema: {"response_format": {"type": "json", "value": schema}},
        grammars={"regex": lambda text: {"response_format": {"type": "regex", "value": text}}},
        refuses_long_limits=True,
    ),
}
