"""A prompt for an encoder-decoder model: the text goes to its encoder, and its decoder begins afresh."""

import hashlib
from collections.abc import Sequence
from typing import Any

from triptych.errors import ContextLengthError, ModelLoadError
from triptych.text.vocabulary import Vocabulary
from triptych.types import MediaSpan, Prompt

# Such models were taught on plain instructions, so one question goes in bare.
PLAIN_CHAT = (
    "{% set turns = messages | rejectattr('role', 'eq', 'system') | list | length %}"
    "{% for message in messages %}"
    "{% if turns > 1 and message.role != 'system' %}{{ message.role | capitalize }}: {% endif %}"
    "{{ message.content }}{{ '' if loop.last else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt and turns > 1 %}{{ '\\n\\n' }}Assistant:{% endif %}"
)


class SourcePrompts:
    def __init__(self, vocabulary: Vocabulary, generation_config: Any) -> None:
        self._context = vocabulary.context_length
        starts = (generation_config.decoder_start_token_id, generation_config.bos_token_id)
        if (start := next((each for each in starts if each is not None), None)) is None:
            raise ModelLoadError("The model's generation config names no token for its decoder to start with.")
        forced = generation_config.forced_bos_token_id
        self._opening = (start,) if forced is None else (start, forced)
        framed, bare = vocabulary.encode("a", framed=True), vocabulary.encode("a")
        self._before, self._after = framed[: framed.index(bare[0])], framed[framed.index(bare[0]) + len(bare) :]

    def framed(self, token_ids: Sequence[int]) -> tuple[int, ...]:
        """A chat's tokens, with those that the tokenizer puts around any text."""
        return (*self._before, *token_ids, *self._after)

    def prompt(self, source: tuple[int, ...], param: str, begun: Sequence[int] = ()) -> Prompt:
        if len(source) > self._context:
            raise ContextLengthError(
                f"The prompt has {len(source)} tokens, but the model's maximum context length is {self._context}.",
                param=param,
            )
        # As a span, the decoder's first token stands for all the source in the prefix cache.
        whole = MediaSpan(0, 1, hashlib.sha256(repr(source).encode()).digest(), {})
        return Prompt((*self._opening, *begun), (whole,), source)
