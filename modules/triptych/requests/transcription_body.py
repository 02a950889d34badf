"""A request for the words of a recording."""

from typing import Any, Self

from pydantic import model_validator

from triptych.media import audio
from triptych.requests.inputs import Name
from triptych.requests.refusals import fault
from triptych.requests.sampling_options import Share, WithGenerationConfig
from triptych.settings import Limits
from triptych.types import TranscriptionRequest

HONOURED = {
    *("temperature", "do_sample", "top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size"),
    *("max_tokens", "max_length", "num_beams", "length_penalty", "early_stopping", "suppress_tokens"),
}


def named_language(given: str) -> str | None:
    return None if given.strip().lower() in ("", "auto") else given


class TranscriptionBody(WithGenerationConfig):
    temperature: Share | None = None
    language: str = ""
    prompt: str = ""
    model: Name = "default"

    def options(self) -> dict[str, Any]:
        options = super().options() | ({} if self.temperature is None else {"temperature": self.temperature})
        if options.get("n") == 1:
            del options["n"]
        return options

    def request(
        self, sound: Any, limits: Limits, translate: bool = False, word_times: bool = False
    ) -> TranscriptionRequest:
        """Blocks while it opens `sound`, which is whatever `audio.as_recording` takes."""
        recording = audio.as_recording(sound, limits.max_audio_seconds)
        language, prompt = named_language(self.language), self.prompt or None
        return TranscriptionRequest(recording, self.model, language, prompt, self.options(), translate, word_times)

    @model_validator(mode="after")
    def _honoured(self) -> Self:
        if unusable := sorted(self.options().keys() - HONOURED):
            raise fault(f"sets {', '.join(unusable)}, which a transcription cannot honour", "generation_config")
        return self
