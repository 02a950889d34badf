"""Recordings whose words are known, and how many of those a transcript gets wrong (pip install jiwer)."""

import re
from pathlib import Path

import jiwer
import numpy as np

from triptych.media import audio


def known_recordings(folder: Path) -> list[tuple[np.ndarray, str]]:
    """Each lies beside a .txt file of its words. The samples are floats at 16 kHz."""
    paths = sorted(path for path in folder.iterdir() if path.suffix != ".txt")
    sounds = [np.concatenate(list(audio.blocks(audio.as_recording(path, 3600)))) for path in paths]
    return [(sound, path.with_suffix(".txt").read_text()) for sound, path in zip(sounds, paths, strict=True)]


def word_error_rate(truths: list[str], transcripts: list[str]) -> float:
    return jiwer.wer(list(map(_plain, truths)), list(map(_plain, transcripts)))


def _plain(text: str) -> str:
    numbers = "zero one two three four five six seven eight nine ten".split()  # noqa: SIM905
    text = re.sub(r"\b(10|\d)\b", lambda digits: numbers[int(digits[0])], re.sub(r"\bmr\b", "mister", text.lower()))
    return " ".join(re.sub(r"[^a-z0-9' ]", " ", text).split())
