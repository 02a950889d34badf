"""Whisper on one window of sound. One pass of the encoder serves the language, the text and the word times."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from transformers.generation import GenerationMixin, WhisperTimeStampLogitsProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from triptych.errors import InvalidRequestError, ModelLoadError
from triptych.media.audio import SAMPLE_RATE
from triptych.models import hardware, weights
from triptych.models.hub import Checkpoint, Loading, Source
from triptych.settings import Settings
from triptych.speech.repetition import compression_ratio
from triptych.types import Options

SECONDS_A_STEP = 0.02
LOOPING_COMPRESSION = 2.4  # text that compresses better than this is the model repeating itself
RETRY_TEMPERATURES = (0.4, 0.8)


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]  # text and time stamps, without the prompt or the end token
    temperature: float
    mean_logprob: float


@dataclass(frozen=True)
class Heard:
    states: Any  # the encoder's output
    language: str  # the likeliest one's code
    no_speech_probability: float


class Whisper:
    def __init__(self, source: Source, settings: Settings, loading: Loading) -> None:
        checkpoint = Checkpoint(source)
        if (checkpoint.read_json("config.json") or {}).get("model_type") != "whisper":
            raise InvalidRequestError(f"{source.name} is not a Whisper model, so it cannot transcribe.", param="model")
        device = hardware.choose_device(settings.device)
        self.dtype = hardware.choose_dtype(settings.dtype, device)
        loading.admit(weights.served_bytes(checkpoint, self.dtype))
        with hardware.building:
            auto_class = transformers.WhisperForConditionalGeneration
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                checkpoint.folder, clean_up_tokenization_spaces=False
            )
            self._features = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint.folder)
        self.model = weights.build(auto_class, checkpoint, loading, device, self.dtype)
        self.config = self.model.generation_config
        if getattr(self.config, "no_timestamps_token_id", None) is None:
            raise ModelLoadError(f"{source.name} has an old generation_config.json: copy in its base model's.")
        self.model.generation_config = transformers.GenerationConfig()  # each call states its own
        self.first_stamp: int = self.config.no_timestamps_token_id + 1
        multilingual = getattr(self.config, "is_multilingual", False)
        self._languages = {name.strip("<|>"): i for name, i in self.config.lang_to_id.items()} if multilingual else {}

    def language_code(self, language: str) -> str:
        """From a code, a locale such as en-US, or an English name."""
        code = TO_LANGUAGE_CODE.get(language.lower().strip(), language.lower().replace("_", "-").partition("-")[0])
        if code not in (self._languages or {"en"}):
            raise InvalidRequestError(f"The model does not know the language {language[:40]!r}.", param="language")
        return code

    def language_name(self, code: str) -> str:
        return LANGUAGES[code]

    def listen(self, samples: np.ndarray) -> Heard:
        features = self._features(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoder = self.model.get_encoder()
        states = encoder(features.to(self.model.device, encoder.conv1.weight.dtype))
        start = torch.tensor([[self.config.decoder_start_token_id]], device=self.model.device)
        first = self.model(encoder_outputs=states, decoder_input_ids=start, use_cache=False).logits[0, 0].float().cpu()
        language = max(self._languages, key=lambda code: first[self._languages[code]], default="en")
        return Heard(states, language, float(first.softmax(0)[self.config.no_timestamps_token_id - 1]))

    def opening(self, language: str, translate: bool) -> list[int]:
        task = [self.config.task_to_id["translate" if translate else "transcribe"]] if self._languages else []
        return [self.config.decoder_start_token_id, *([self._languages[language]] if self._languages else []), *task]

    def hint(self, prompt: str | None) -> list[int]:
        if not prompt:
            return []
        ids = self.tokenizer.encode(f" {prompt[-4000:].strip()}", add_special_tokens=False, split_special_tokens=True)
        return [self.config.prev_sot_token_id, *ids[-(self.model.config.max_target_positions // 2 - 1) :]]

    def decode(self, heard: Heard, prompt: list[int], options: Options, cancelled: Callable[[], bool]) -> Decoded:
        sampled = options.get("do_sample") and "temperature" not in options
        first = 1.0 if sampled else options.get("temperature", 0.0)
        for temperature in (first, *(() if first else RETRY_TEMPERATURES)):
            decoded = self._generate(heard, prompt, {**options, "temperature": temperature}, cancelled)
            if cancelled() or compression_ratio(self.text(decoded.tokens)) < LOOPING_COMPRESSION:
                break
        return decoded

    def text(self, tokens: list[int]) -> str:
        words = [token for token in tokens if token < self.config.eos_token_id]
        return self.tokenizer.backend_tokenizer.decode(words).replace("\ufffd", "")

    def _generate(
        self, heard: Heard, prompt: list[int], options: dict[str, Any], cancelled: Callable[[], bool]
    ) -> Decoded:
        temperature, end = options.pop("temperature"), self.config.eos_token_id
        room = self.model.config.max_target_positions - len(prompt)
        longest = min(
            room, options.pop("max_tokens", room), max(1, options.pop("max_length", room + len(prompt)) - len(prompt))
        )
        sampling: dict[str, Any] = {name: options.pop(name) for name in ("top_k", "top_p", "min_p") if name in options}
        suppressed = [*(self.config.suppress_tokens or ()), *options.pop("suppress_tokens", ())]
        options |= {"do_sample": temperature > 1e-4, "suppress_tokens": suppressed, "max_new_tokens": longest}
        if options["do_sample"]:
            options |= {"temperature": temperature, "top_k": 0, **sampling}
        output = GenerationMixin.generate(  # Whisper's own `generate` would encode the window again
            self.model,
            encoder_outputs=type(heard.states)(heard.states.last_hidden_state),  # beams expand it in place
            decoder_input_ids=torch.tensor([prompt], device=self.model.device),
            generation_config=transformers.GenerationConfig(
                **options,
                decoder_start_token_id=prompt[0],
                eos_token_id=end,
                pad_token_id=end,
                return_dict_in_generate=True,
                output_scores=True,
            ),
            logits_processor=[WhisperTimeStampLogitsProcessor(self.config, len(prompt))],
            stopping_criteria=[lambda ids, _scores, **_: torch.full((len(ids),), cancelled(), device=ids.device)],
        )
        beams = getattr(output, "beam_indices", None)
        scores = self.model.compute_transition_scores(output.sequences, output.scores, beams, beams is None)
        tokens = [token for token in output.sequences[0, len(prompt) :].tolist() if token != end]
        return Decoded(tokens, temperature, float(scores[0].nan_to_num(neginf=0).mean()))
