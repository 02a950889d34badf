"""Puts a recording into the prompt of a model that hears: its tokens, and the tensors that the model encodes."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from triptych.media import audio
from triptych.media.audio import SAMPLE_RATE
from triptych.models.hub import Checkpoint
from triptych.models.kinds import GEMMA4
from triptych.models.media_prompt import Expansion
from triptych.types import MediaSpan, Recording

Piece = tuple[int, dict[str, Any]]  # how many tokens it fills, and its tensors
SHORTEST = SAMPLE_RATE // 4  # anything less is padded: some encoders make no token of it
VOXTRAL_FRAMES, VOXTRAL_TOKENS = 3000, 375  # for each 30 seconds
# Its repositories have none, since Mistral's own library writes their prompts. That allows no system prompt with sound.
VOXTRAL_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'user' %}[INST]{{ message.content }}[/INST]"
    "{% elif message.role == 'assistant' %}{{ message.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


@dataclass(frozen=True)
class AudioInput:
    slot_token: int
    longest: int  # samples that it takes at once. A longer recording goes in as several pieces
    pieces_of: Callable[[np.ndarray], list[Piece]]
    opening: tuple[int, ...] = ()  # around a recording, where the template writes nothing there
    closing: tuple[int, ...] = ()
    template: str | None = None

    def expand(self, recording: Recording, room: int) -> Expansion:
        """Once it has more tokens than there is `room` for, the rest is not read."""
        ids, spans = list(self.opening), []
        for samples in _cut(recording, self.longest):
            digest = hashlib.sha256(samples.tobytes()).digest()
            for number, (count, inputs) in enumerate(self.pieces_of(samples)):
                spans.append(MediaSpan(len(ids), len(ids) + count, digest + number.to_bytes(2), inputs, "sound"))
                ids += [self.slot_token] * count
            if len(ids) > room:
                break
        return Expansion([*ids, *self.closing], spans)


def load_audio_input(checkpoint: Checkpoint, config: Any, tokenizer: Any) -> AudioInput:
    slot = config.audio_token_id
    if config.model_type == "granite_speech":
        return AudioInput(slot, 300 * SAMPLE_RATE, lambda samples: [_for_granite(samples, config)])
    extractor = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.folder)

    def extract(samples: np.ndarray, **options: Any) -> Any:
        return extractor([samples], sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)

    def for_gemma(samples: np.ndarray) -> list[Piece]:
        inputs = dict(extract(samples))
        frames_a_token = 4 if config.model_type == "gemma4" else 1  # the unified size has no encoder to thin them
        return [(int(inputs["input_features_mask"][0, ::frames_a_token].sum()), inputs)]

    def for_qwen(samples: np.ndarray) -> list[Piece]:
        made = extract(samples, padding="max_length", return_attention_mask=True)
        inputs = {"input_features": made.input_features, "feature_attention_mask": made.attention_mask}
        return [((int(made.attention_mask.sum()) + 1) // 4, inputs)]

    def for_voxtral(samples: np.ndarray) -> list[Piece]:
        features = extract(samples, padding=True, truncation=False, pad_to_multiple_of=30 * SAMPLE_RATE).input_features
        return [(VOXTRAL_TOKENS, {"input_features": each}) for each in features.split(VOXTRAL_FRAMES, -1)]

    if config.model_type in GEMMA4:
        return AudioInput(slot, 30 * SAMPLE_RATE, for_gemma, (config.boa_token_id,), (config.eoa_token_index,))
    if config.model_type == "voxtral":
        begins = tokenizer.convert_tokens_to_ids("[BEGIN_AUDIO]")
        return AudioInput(slot, 600 * SAMPLE_RATE, for_voxtral, (begins,), template=VOXTRAL_TEMPLATE)
    return AudioInput(slot, extractor.n_samples, for_qwen)


def _for_granite(samples: np.ndarray, config: Any) -> Piece:
    """transformers' own extractor needs torchaudio, which is no longer kept up with torch."""
    import librosa

    bands = config.encoder_config.input_dim // 2  # it takes frames in pairs
    sizes: dict[str, Any] = {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": bands}
    power = librosa.feature.melspectrogram(y=samples, sr=SAMPLE_RATE, pad_mode="reflect", htk=True, norm=None, **sizes)
    levels = librosa.power_to_db(power.T, amin=1e-10, top_db=80) / 40 + 1
    pairs = torch.tensor(levels[: len(levels) // 2 * 2].reshape(1, -1, 2 * bands), dtype=torch.float32)
    count = math.ceil(pairs.shape[1] / config.window_size) * (config.window_size // config.downsample_rate)
    return count, {"input_features": pairs, "input_features_mask": torch.ones(1, count, dtype=torch.bool)}


def _cut(recording: Recording, longest: int) -> Iterator[np.ndarray]:
    held, count, is_first = [np.zeros(0, np.float32)], 0, True
    for block in audio.blocks(recording):
        held.append(block)
        count += len(block)
        while count >= longest:
            samples = np.concatenate(held)
            yield samples[:longest]
            held, count, is_first = [samples[longest:]], count - longest, False
    if count or is_first:
        yield np.pad(np.concatenate(held), (0, max(0, SHORTEST - count)))
