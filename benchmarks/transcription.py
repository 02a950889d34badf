"""A long recording, against faster-whisper at each of its settings (pip install faster-whisper jiwer).

    python benchmarks/transcription.py FOLDER [--model openai/whisper-base] [--peer FOLDER] [--minutes 6]

The first FOLDER holds recordings, each beside a .txt file of its words. They are shuffled and joined, with a little
noise and at slightly different speeds, so that no two windows are alike. --peer is the same model, converted.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import soxr
from word_errors import known_recordings, word_error_rate

from triptych.media.sound_files import written


def long_recording(folder: Path, minutes: float) -> tuple[bytes, str]:
    known, chance, pieces, texts = known_recordings(folder), np.random.default_rng(0), [], []
    while sum(map(len, pieces)) < minutes * 60 * 16000:
        for at in chance.permutation(len(known)):
            sound = soxr.resample(known[at][0], chance.uniform(15200, 16800), 16000)
            pieces.append(np.pad(sound, (0, chance.integers(3000, 12000))))
            texts.append(known[at][1])
    samples = np.concatenate(pieces)
    return written((samples + chance.normal(0, 0.001, len(samples))).clip(-1, 1), 16000, "WAV"), " ".join(texts)


def report(name: str, transcribe: Callable[[bytes], str], sound: bytes, truth: str) -> None:
    transcribe(sound[:200_044])
    began = time.perf_counter()
    heard = transcribe(sound)
    seconds, length = time.perf_counter() - began, len(sound) / 32000
    errors = word_error_rate([truth], [heard])
    print(f"| {name} | {seconds:.1f} s | {length / seconds:.1f} times real time | {errors:.1%} |", flush=True)


def peer(folder: str, sound: bytes, truth: str) -> None:
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(folder, device="cpu", compute_type="int8", cpu_threads=psutil.cpu_count(logical=False))
    for size in (4, 8, 16):

        def transcribe(data: bytes, size: int = size) -> str:
            segments, _ = BatchedInferencePipeline(model).transcribe(io.BytesIO(data), beam_size=1, batch_size=size)
            return "".join(each.text for each in segments)

        report(f"faster-whisper, int8, batches of {size}", transcribe, sound, truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--peer")
    parser.add_argument("--minutes", type=float, default=6)
    given = parser.parse_args()
    if given.peer:
        peer(given.peer, *long_recording(given.folder, given.minutes))
    else:
        import triptych

        recording = long_recording(given.folder, given.minutes)
        report(given.model, lambda data: triptych.transcribe(data, model=given.model).text, *recording)
