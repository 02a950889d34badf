"""Piper voices, by name from the Hub or from a file."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime

from triptych.errors import ModelLoadError, ModelNotFoundError
from triptych.media.sound_files import to_speech_rate
from triptych.models import hardware
from triptych.models.hub import Loading, Source, fetch_file

REPO = "rhasspy/piper-voices"
VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
PAUSE_SECONDS = 0.2  # after each sentence


class Voice:
    def __init__(self, source: Source, loading: Loading) -> None:
        try:
            import piper
        except ImportError:
            raise ModelLoadError(
                "Speech needs piper-tts, which is GPL and so an extra: pip install piper-tts"
            ) from None
        model, config = _files(source, loading)
        loading.admit(2 * model.stat().st_size)
        loading.report("loading")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(4, hardware.allowed_cores())
        options.enable_cpu_mem_arena = False  # it would keep the longest sentence's memory for good
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the chat model runs meanwhile
        session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._piper = piper
        self._voice = piper.PiperVoice(session, piper.PiperConfig.from_dict(json.loads(config.read_text("utf-8"))))

    def say(self, sentence: str, speed: float) -> bytes:
        config = self._voice.config
        pause = np.zeros(int(PAUSE_SECONDS / speed * config.sample_rate), np.float32)
        manner = self._piper.SynthesisConfig(length_scale=config.length_scale / speed, volume=0.9)
        pieces = [
            part for chunk in self._voice.synthesize(sentence, manner) for part in (chunk.audio_float_array, pause)
        ]
        return to_speech_rate(np.concatenate(pieces), config.sample_rate) if pieces else b""


def _files(source: Source, loading: Loading) -> tuple[Path, Path]:
    if source.is_folder:
        model = Path(source.name).expanduser()
        return model, model.with_name(f"{model.name}.json")
    unknown = ModelNotFoundError(
        f"There is no voice {source.name!r}. Voices are named like en_US-ljspeech-medium; "
        f"they are listed at https://huggingface.co/{REPO}.",
        param="voice",
    )
    if not (parts := VOICE_NAME.fullmatch(source.name)):
        raise unknown
    locale, language, speaker, quality = parts.groups()
    path = f"{language}/{locale}/{speaker}/{quality}/{source.name}.onnx"
    try:
        config = fetch_file(REPO, f"{path}.json", loading)
    except ModelNotFoundError:
        raise unknown from None
    return fetch_file(REPO, path, loading), config
