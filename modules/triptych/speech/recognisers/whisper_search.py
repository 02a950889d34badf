"""Decodes one window by transformers' own `generate`: for beams, sampling and the other options that it has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from transformers.generation import GenerationMixin, WhisperTimeStampLogitsProcessor
from transformers.modeling_outputs import BaseModelOutput

from triptych.types import Options


class Decoded(NamedTuple):
    tokens: list[int]  # text and time stamps, without the prompt or the end token
    temperature: float
    mean_logprob: float


def search(
    model: Any, config: Any, states: torch.Tensor, prompt: list[int], given: Options, is_wanted: Callable[[], bool]
) -> Decoded:
    options, end = dict(given), config.eos_token_id
    temperature, room = options.pop("temperature"), model.config.max_target_positions - len(prompt)
    longest = min(
        room, options.pop("max_tokens", room), max(1, options.pop("max_length", room + len(prompt)) - len(prompt))
    )
    sampling: dict[str, Any] = {name: options.pop(name) for name in ("top_k", "top_p", "min_p") if name in options}
    suppressed = [*(config.suppress_tokens or ()), *options.pop("suppress_tokens", ())]
    options |= {"do_sample": temperature > 1e-4, "suppress_tokens": suppressed, "max_new_tokens": longest}
    if options["do_sample"]:
        options |= {"temperature": temperature, "top_k": 0, **sampling}
    timed = prompt[-1] != config.no_timestamps_token_id
    output = GenerationMixin.generate(  # Whisper's own `generate` would encode the window again
        model,
        encoder_outputs=BaseModelOutput(states[None]),
        decoder_input_ids=torch.tensor([prompt], device=states.device),
        generation_config=transformers.GenerationConfig(
            **options,
            decoder_start_token_id=prompt[0],
            eos_token_id=end,
            pad_token_id=end,
            return_dict_in_generate=True,
            output_scores=True,
        ),
        logits_processor=[WhisperTimeStampLogitsProcessor(config, len(prompt))] if timed else [],
        stopping_criteria=[lambda ids, _scores, **_: torch.full((len(ids),), not is_wanted(), device=ids.device)],
    )
    beams = getattr(output, "beam_indices", None)
    scores = model.compute_transition_scores(output.sequences, output.scores, beams, beams is None)
    tokens = [token for token in output.sequences[0, len(prompt) :].tolist() if token != end]
    return Decoded(tokens, temperature, float(scores[0].nan_to_num(neginf=0).mean()))
