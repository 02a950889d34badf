"""Whisper's measure of a text that repeats itself."""

import zlib


def compression_ratio(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))
