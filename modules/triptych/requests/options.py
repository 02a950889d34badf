"""Sampling options: OpenAI's own, laid over those of a `generation_config`."""

from typing import Any

from triptych.requests.fields import Fields, blaming, check_integer, check_number, load_json, refuse
from triptych.settings import Limits

MAX_STOP_LENGTH = 1000
MAX_TOKEN_ID = 2**31
MAX_BIASED_TOKENS = 300_000  # more than any vocabulary
# What `GenerationConfig.to_json_string()` adds that changes no result. Nothing is ever padded.
INERT_KEYS = ("transformers_version", "_from_model_config", "use_cache", "pad_token_id", "bos_token_id")


def read_options(fields: Fields, limits: Limits) -> dict[str, Any]:
    """What the caller set, named as in `Sampling`, plus `max_length`, `min_length`, `eos_token_id` and `do_sample`."""
    lengths = [fields.integer(name, 0) for name in ("max_completion_tokens", "max_tokens")]
    options = read_generation_config(fields, limits) | _without_unset(
        **_shared_options(fields, hottest=2),
        max_tokens=next((length for length in lengths if length is not None), None),
        min_tokens=fields.integer("min_tokens", 0),
        presence_penalty=fields.number("presence_penalty", -2, 2),
        frequency_penalty=fields.number("frequency_penalty", -2, 2),
        logit_bias=_logit_bias(fields),
        seed=fields.integer("seed", -(2**63), 2**64 - 1),
        stop=_stop_strings(fields, "stop", limits),
        stop_token_ids=_token_ids(fields, "stop_token_ids", limits.max_stop_strings),
        n=fields.integer("n", 1, limits.max_choices),
        early_stop_threshold=fields.number("early_stop_threshold", 0, 1),
    )
    if options.get("num_beams", 1) > 1:
        if options.get("temperature", 0) > 0 or (options.get("do_sample") and "temperature" not in options):
            refuse(
                "generation_config.num_beams", "cannot be combined with sampling: leave the temperature out, or at 0"
            )
        if options.get("n", 1) > options["num_beams"]:
            refuse("n", f"cannot be more than the {options['num_beams']} beams")
    return options


def read_generation_config(fields: Fields, limits: Limits) -> dict[str, Any]:
    value = fields.get("generation_config")
    if isinstance(value, str):
        with blaming("generation_config"):
            value = load_json(value, limits, "It")
    config = Fields({} if value is None else value, "generation_config")
    early_stopping = config.get("early_stopping")
    if not (early_stopping is None or isinstance(early_stopping, bool) or early_stopping == "never"):
        refuse(config.param("early_stopping"), 'must be true, false or "never"')
    options = _without_unset(
        **_shared_options(config, hottest=100),
        do_sample=config.flag("do_sample"),
        max_tokens=config.integer("max_new_tokens", 1),
        max_length=config.integer("max_length", 1),
        min_tokens=config.integer("min_new_tokens", 0),
        min_length=config.integer("min_length", 0),
        no_repeat_ngram_size=config.integer("no_repeat_ngram_size", 0, 100),
        stop=_stop_strings(config, "stop_strings", limits),
        eos_token_id=_token_ids(config, "eos_token_id", limits.max_stop_strings),
        suppress_tokens=_token_ids(config, "suppress_tokens", MAX_BIASED_TOKENS),
        n=config.integer("num_return_sequences", 1, limits.max_choices),
        num_beams=config.integer("num_beams", 1, limits.max_beams),
        length_penalty=config.number("length_penalty", -10, 10),
        early_stopping=early_stopping,
    )
    config.refuse_unread(*INERT_KEYS)
    if options.get("do_sample") is False:
        options["temperature"] = 0.0
    return options


def _shared_options(fields: Fields, hottest: float) -> dict[str, Any]:
    top_k = fields.integer("top_k", -1, MAX_TOKEN_ID)
    return {
        "temperature": fields.number("temperature", 0, hottest),
        "top_p": fields.number("top_p", 0, 1),
        "top_k": top_k and max(0, top_k),  # 0 and -1 both mean off
        "min_p": fields.number("min_p", 0, 1),
        "repetition_penalty": fields.number("repetition_penalty", 0.01, 100),
    }


def _without_unset(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _logit_bias(fields: Fields) -> dict[int, float] | None:
    biases, given = {}, fields.child("logit_bias").values
    if len(given) > MAX_BIASED_TOKENS:
        refuse("logit_bias", f"has {len(given)} entries; the limit is {MAX_BIASED_TOKENS}")
    for token, bias in given.items():
        if not (str(token).isascii() and str(token).isdigit() and len(str(token)) < 10):
            refuse("logit_bias", f"must have token ids as keys, not {str(token)[:40]!r}")
        biases[int(token)] = check_number(bias, "logit_bias", -100, 100)
    return biases or None


def _stop_strings(fields: Fields, name: str, limits: Limits) -> tuple[str, ...] | None:
    value = fields.get(name)
    if value is None:
        return None
    stops = [value] if isinstance(value, str) else fields.array(name, limits.max_stop_strings)
    if not all(isinstance(stop, str) and len(stop) <= MAX_STOP_LENGTH for stop in stops):
        refuse(fields.param(name), f"must hold strings of at most {MAX_STOP_LENGTH} characters")
    return tuple(stop for stop in stops if stop)


def _token_ids(fields: Fields, name: str, most: int) -> tuple[int, ...] | None:
    value = fields.get(name)
    if value is None:
        return None
    ids = fields.array(name, most) if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(check_integer(each, fields.param(name), 0, MAX_TOKEN_ID) for each in ids))
