"""Whisper on windows of sound. One pass of the encoder serves the language, the text and the word times."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import transformers

from triptych.errors import InvalidRequestError, ModelLoadError
from triptych.media.audio import SAMPLE_RATE
from triptych.models import hardware
from triptych.models.hub import Checkpoint
from triptych.speech.recognisers.languages import as_name
from triptych.speech.recognisers.recogniser import AbandonedError, Listening, Recogniser, Stages
from triptych.speech.recognisers.repetition import compression_ratio
from triptych.speech.recognisers.whisper_decoder import KeysValues, Row, WhisperDecoder
from triptych.speech.recognisers.whisper_search import Decoded, search
from triptych.speech.recognisers.whisper_tokens import SECONDS_A_STEP, Stretch, WhisperTokens
from triptych.speech.recognisers.word_times import Aligner
from triptych.speech.windows import Window
from triptych.types import Segment, TranscriptionRequest, Word

LOOPING_COMPRESSION = 2.4  # text that compresses better than this is the model repeating itself
LOOKS_FOR_A_LOOP = 64  # tokens apart
RETRY_TEMPERATURES = (0.4, 0.8)
WORTH_ANOTHER_LOOK = 0.6  # seconds of speech after the last time stamp
SURE_OF_A_LANGUAGE = 0.7
SHORTEST_PHRASE = 1.2  # seconds whose language is judged
MOST_ROWS, BYTES_FOR_ROWS = 16, 1 << 30


@dataclass(frozen=True)
class Heard:
    window: Window
    states: torch.Tensor  # the encoder's output
    sound: list[KeysValues]
    languages: dict[str, float]
    no_speech_probability: float


class Whisper(Recogniser[Row]):
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        with hardware.building:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                checkpoint.folder, clean_up_tokenization_spaces=False
            )
            self._features = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint.folder)
        self._model, self._config, sizes = model, model.generation_config, model.config
        if getattr(self._config, "no_timestamps_token_id", None) is None:
            raise ModelLoadError(
                f"{checkpoint.source.name} has an old generation_config.json: copy in its base model's."
            )
        model.generation_config = transformers.GenerationConfig()  # each search states its own
        self._tokens = WhisperTokens(tokenizer, self._config, sizes.max_target_positions)
        self._decoder = WhisperDecoder(model, self._config)
        self._aligner = Aligner(model, self._config, tokenizer)
        row_bytes = 2 * sizes.decoder_layers * sizes.max_source_positions * sizes.d_model * model.dtype.itemsize
        self.rows = max(1, min(MOST_ROWS, BYTES_FOR_ROWS // row_bytes))

    def check(self, request: TranscriptionRequest) -> None:
        if request.language:
            self._tokens.language_code(request.language)
        if any(token >= self._model.config.vocab_size for token in request.options.get("suppress_tokens", ())):
            raise InvalidRequestError("'suppress_tokens' is outside the vocabulary.", param="generation_config")
        sizes = self._model.config
        if request.translate and sizes.encoder_layers == 32 and sizes.decoder_layers == 4:
            message = "Whisper's turbo model was not trained to translate, and would only transcribe. Name another."
            raise InvalidRequestError(message, param="model")

    def read(self, window: Window, listening: Listening) -> Stages[Row]:
        segments, parts = [], [window]
        while parts:
            heard = self._listen(part := parts.pop(), listening.is_wanted)
            if not listening.request.language and (change := self._change_of_language(heard)):
                parts += [part.after(change), part.before(change)]
                continue
            language = self._language(heard, listening)
            decoded = yield from self._decode(heard, language, listening)
            stretches, unclosed = self._tokens.stretches(decoded.tokens, part.seconds)
            # Whisper can stop short of a window's end. What it left is read as a window of its own.
            last = stretches[-1].end if stretches else 0
            if last > 1 and part.speech_between(last, part.seconds) > WORTH_ANOTHER_LOOK:
                parts.append(part.after(last))
                heard, unclosed = replace(heard, window=part.before(last)), []
            segments += self._segments(heard, stretches + unclosed, decoded, language, listening.request)
        return segments

    def advance(self, works: list[Row]) -> list[Row]:
        ended = self._decoder.step(works)
        due = (row for row in works if row not in ended and not len(row.tokens) % LOOKS_FOR_A_LOOP)
        return ended + [row for row in due if self._loops(row.tokens)]

    def _listen(self, window: Window, is_wanted: Callable[[], bool]) -> Heard:
        def give_up(*_: object) -> None:
            if not is_wanted():
                raise AbandonedError

        features = self._features(window.samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoder = self._model.get_encoder()
        with ExitStack() as hooks:
            for layer in encoder.layers:
                hooks.enter_context(layer.register_forward_pre_hook(give_up))
            states = encoder(features.to(self._model.device, self._model.dtype)).last_hidden_state[0]
        sound = self._decoder.prepare(states)
        [first] = self._decoder.logits([Row(sound, [self._tokens.start])])
        return Heard(
            window, states, sound, self._tokens.language_odds(first), self._tokens.no_speech_probability(first)
        )

    def _language(self, heard: Heard, listening: Listening) -> str:
        """A word or two sound like any language, so it takes some certainty to leave the last one."""
        if listening.request.language:
            return self._tokens.language_code(listening.request.language)
        likeliest = _likeliest(heard.languages)
        if listening.language not in heard.languages or heard.languages[likeliest] >= SURE_OF_A_LANGUAGE:
            listening.language = likeliest
        return listening.language or likeliest

    def _change_of_language(self, heard: Heard) -> float | None:
        """Whisper would translate or drop all but one language of a window, so each phrase is asked for its own."""
        phrases = heard.window.phrases(SHORTEST_PHRASE)
        if len(phrases) < 2 or not self._tokens.languages:
            return None
        steps = [slice(int(start / SECONDS_A_STEP), int(end / SECONDS_A_STEP)) for start, end in phrases]
        rows = [Row([(k[:, :, at], v[:, :, at]) for k, v in heard.sound], [self._tokens.start]) for at in steps]
        odds = list(map(self._tokens.language_odds, self._decoder.logits(rows)))
        sure = [(at, _likeliest(each)) for at, each in enumerate(odds) if max(each.values()) >= SURE_OF_A_LANGUAGE]
        others = [(at, language) for at, language in sure if language != sure[0][1]]
        if not others:
            return None
        (latest, other), first = others[0], sure[0][1]
        leaning = np.cumsum([each[first] - each[other] for each in odds[:latest]])
        return phrases[int(leaning.argmax()) + 1][0]

    def _decode(self, heard: Heard, language: str, listening: Listening) -> Generator[Row, None, Decoded]:
        request, tokens, options = listening.request, self._tokens, listening.request.options
        prompt = [*tokens.hint(request.prompt), *tokens.opening(language, request.translate)]
        prompt += [tokens.untimed] if request.live else []
        first = options.get("temperature", 1.0 if options.get("do_sample") else 0.0)
        for temperature in (first, *(() if first else RETRY_TEMPERATURES)):
            if temperature or options.keys() - {"temperature", "do_sample"}:
                settings = {**options, "temperature": temperature}
                decoded = search(self._model, self._config, heard.states, prompt, settings, listening.is_wanted)
            else:
                room = tokens.positions - len(prompt)
                draft = tokens.encode(request.draft)[: room - 1] if request.draft else []
                row = Row(heard.sound, [*prompt, *draft], room, not request.live, len(draft))
                yield row
                decoded = Decoded(row.tokens, 0.0, float(np.mean(row.logprobs)))
            if not (listening.is_wanted() and self._loops(decoded.tokens)):
                break
        return decoded

    def _loops(self, tokens: list[int]) -> bool:
        return compression_ratio(self._tokens.text(tokens)) >= LOOPING_COMPRESSION

    def _segments(
        self, heard: Heard, stretches: list[Stretch], decoded: Decoded, language: str, request: TranscriptionRequest
    ) -> list[Segment]:
        window, name = heard.window, as_name(language)
        # Words over no speech are invented.
        stretches = [each for each in stretches if window.speech_between(max(0, each.start - 0.3), each.end + 0.3)]
        words: list[list[Word]] = [[] for _ in stretches]
        if request.word_times and stretches:
            opening, texts = self._tokens.opening(language, request.translate), [each.tokens for each in stretches]
            words = list(self._aligner.words(heard.states, opening, texts, window.seconds, name))
        segments = [
            Segment(
                start=window.absolute(stretch.start),
                end=window.absolute(stretch.end),
                text=self._tokens.text(stretch.tokens),
                language=name,
                words=tuple(
                    Word(window.absolute(window.onset(w.start, w.end)), window.absolute(w.end), w.text) for w in own
                ),
                tokens=tuple(stretch.tokens),
                temperature=decoded.temperature,
                mean_logprob=decoded.mean_logprob,
                no_speech_probability=heard.no_speech_probability,
            )
            for stretch, own in zip(stretches, words, strict=True)
        ]
        return [segment for segment in segments if segment.text.strip()]


def _likeliest(odds: dict[str, float]) -> str:
    return max(odds, key=odds.__getitem__)
