"""What a model's generation config says, in the names of a request's options. Imports no torch."""

from collections.abc import Mapping
from typing import Any

from triptych.types import Options

SAME_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens"),
    *("num_beams", "length_penalty", "early_stopping", "begin_suppress_tokens", "min_length"),
)
RENAMED = {"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens", "stop_strings": "stop"}
# What would change an answer of `generate` and has no option here, with the value at which it changes nothing.
UNAPPLIED: dict[str, Any] = {
    **dict.fromkeys(("typical_p", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("num_beam_groups", "num_return_sequences"), 1),
    **dict.fromkeys(("top_h", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "diversity_penalty", "dola_layers")),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "exponential_decay_length_penalty", "forced_eos_token_id")),
    **dict.fromkeys(("force_words_ids", "constraints", "token_healing", "watermarking_config", "max_time")),
    "max_length": 20,  # transformers' own default, which old versions saved
}


def as_options(config: Mapping[str, Any]) -> Options:
    values = {RENAMED.get(name, name): config.get(name) for name in (*SAME_NAMES, *RENAMED)}
    if config.get("do_sample") is False:
        values["temperature"] = 0.0
    if isinstance(values["stop"], str):
        values["stop"] = [values["stop"]]
    # Entries of one token join the options that a request has for them. transformers never bans the end token.
    ends = config.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [ends]
    words = config.get("bad_words_ids") or ()
    values["bad_words_ids"] = [tuple(word) for word in words if len(word) > 1] or None
    if banned := [word[0] for word in words if len(word) == 1 and word[0] not in ends]:
        values["suppress_tokens"] = [*(values["suppress_tokens"] or ()), *banned]
    biases = config.get("sequence_bias") or ()
    biases = biases.items() if isinstance(biases, dict) else biases
    values["logit_bias"] = {word[0]: bias for word, bias in biases if len(word) == 1} or None
    values["sequence_bias"] = [(tuple(word), bias) for word, bias in biases if len(word) > 1] or None
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None}


def unapplied(config: Mapping[str, Any]) -> list[str]:
    return [name for name, idle in UNAPPLIED.items() if config.get(name) and config[name] != idle]
