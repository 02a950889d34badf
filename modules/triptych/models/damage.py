"""Tells what is wrong with a model's file from its form, without reading the weights in it."""

import hashlib
import json
import threading
import zipfile
from pathlib import Path

import safetensors
from cachetools import LRUCache, cached

from triptych.models.gguf.header import GgufError, read_header

LFS_POINTER = b"version https://git-lfs"


def find_damage(path: Path, listed_size: int = 0) -> str | None:
    """The fault, in words that follow the file's name. Size counts only where form cannot: people edit configs."""
    if not path.is_file():
        return "is a link to a file that is gone" if path.is_symlink() else "is missing"
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        return "is empty"
    if start.startswith(LFS_POINTER):
        return "is only a git-lfs pointer, which `git lfs pull` replaces with the file"
    if not any(start):
        return "is damaged: it begins with zeros"
    if path.suffix.lower() == ".gguf" or start.startswith(b"GGUF"):
        try:
            read_header(path)
        except GgufError as error:
            return str(error)
    elif path.suffix == ".json":
        return _json_damage(path.read_bytes())
    elif path.suffix == ".safetensors":
        try:
            with safetensors.safe_open(path, "numpy"):
                pass
        except safetensors.SafetensorError as error:
            return f"is cut short or damaged ({error})"
    elif path.suffix == ".bin" and start.startswith(b"PK"):
        if not zipfile.is_zipfile(path):
            return "is cut short or damaged: its archive has no end"
    elif (size := path.stat().st_size) < listed_size:
        return f"is cut short, at {size:,} of {listed_size:,} bytes"
    return None


@cached(LRUCache(256), key=lambda data: hashlib.sha256(data).digest(), lock=threading.Lock())
def _json_damage(data: bytes) -> str | None:
    """Remembered, since a load asks several times, and parsing a tokenizer halts every stream."""
    try:
        json.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        return f"is cut short or damaged: it is not valid JSON ({error})"
    return None
