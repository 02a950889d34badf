"""Reads what a GGUF file says of itself. Imports no torch.

The gguf package's own reader makes two arrays for each token, which takes many seconds for a real vocabulary.
"""

import math
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFReader, GGUFValueType, TokenType

VERSIONS = (2, 3)
# Real headers have up to 20 MB, 1.5 million values in lists, and some thousands of keys and tensors.
MOST_BYTES, MOST_VALUES, MOST_ENTRIES = 128 << 20, 5_000_000, 50_000


class GgufError(Exception):
    """What is wrong with a file, in words that follow its name."""


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    start: int
    type: GGMLQuantizationType
    shape: tuple[int, ...]  # in torch's order

    @property
    def row_bytes(self) -> int:
        weights, nbytes = GGML_QUANT_SIZES[self.type]
        return self.shape[-1] // weights * nbytes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape[:-1]) * self.row_bytes

    def read_rows(self, first: int, count: int) -> np.ndarray:
        """[count, bytes], with a stack's rows counted through. A copy, since mapped pages would stay resident."""
        offset = self.start + first * self.row_bytes
        return np.fromfile(self.path, np.uint8, count * self.row_bytes, offset=offset).reshape(count, self.row_bytes)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]

    @property
    def architecture(self) -> str:
        return self.metadata.get("general.architecture", "")

    @property
    def continues_text(self) -> bool:
        """Unlike an embedding or ranking model, an adapter or a vision encoder."""
        is_model = self.metadata.get("general.type", "model") == "model" and self.architecture != "clip"
        return is_model and self.get("attention.causal", True) and not self.get("pooling_type")

    @property
    def chat_template(self) -> str | None:
        return self.metadata.get("tokenizer.chat_template")

    @property
    def added_tokens(self) -> list[str]:
        """Of a header that was read with its tokens."""
        tokens, kinds = (self.metadata.get(f"tokenizer.ggml.{key}") or () for key in ("tokens", "token_type"))
        added = (TokenType.CONTROL, TokenType.USER_DEFINED)
        return [token for token, kind in zip(tokens, kinds, strict=False) if kind in added]

    @property
    def sampling(self) -> dict[str, Any]:
        """In the terms of a generation config."""
        names = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}
        stated = {key: self.metadata.get(f"general.sampling.{key}") for key in (*names, "top_k", "top_p", "min_p")}
        if suppressed := self.metadata.get("tokenizer.ggml.suppress_tokens"):
            count = len(self.metadata.get("tokenizer.ggml.token_type", ())) or self.tensor("token_embd.weight").shape[0]
            stated["suppress_tokens"] = [token for token in suppressed if 0 <= token < count]
        return {names.get(key, key): value for key, value in stated.items() if value is not None}

    def get(self, key: str, default: Any = None) -> Any:
        """One of the architecture's own values."""
        return self.metadata.get(f"{self.architecture}.{key}", default)

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise GgufError(f"does not state its {self.architecture}.{key}")
        return value

    def tensor(self, name: str) -> StoredTensor:
        if name not in self.tensors:
            raise GgufError(f"has no tensor {name}")
        return self.tensors[name]


def read_header(path: Path, with_tokens: bool = False) -> Header:
    """Without `with_tokens`, lists of strings are left empty."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise GgufError("is not a GGUF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                header, size = _HeaderReader(data, with_tokens).header(path), len(data)
            except (struct.error, OverflowError):
                raise GgufError(f"is cut short or damaged: its header runs past its {len(data):,} bytes") from None
            except (ValueError, KeyError, TypeError, ZeroDivisionError, RecursionError):
                raise GgufError("is damaged: its header cannot be read") from None
    if size < (needed := max((each.start + each.nbytes for each in header.tensors.values()), default=0)):
        raise GgufError(f"is cut short, at {size:,} of {needed:,} bytes")
    return header


def read_parts(paths: Sequence[Path]) -> Header:
    """A model's files as one. The first holds the metadata."""
    first, *others = (read_header(path, with_tokens=True) for path in paths)
    if (count := first.metadata.get("split.count") or 1) != len(paths):
        raise GgufError(f"is one of {count} parts, whose names must end as in -00001-of-{count:05}.gguf")
    return Header(first.metadata, {name: each for part in (first, *others) for name, each in part.tensors.items()})


class _HeaderReader:
    def __init__(self, data: mmap.mmap, with_tokens: bool) -> None:
        self._data, self._at, self._with_tokens = data, 4, with_tokens
        self._values = self._entries = 0

    def header(self, path: Path) -> Header:
        version, tensor_count, value_count = self._take("IQQ")
        if version not in VERSIONS:
            kind = f"of GGUF version {version}" if version & 0xFFFF else "big-endian"
            raise GgufError(f"is {kind}, and only little-endian files of versions 2 and 3 are read")
        self._count(entries=tensor_count + value_count)
        metadata = {self._string(): self._value(*self._take("I")) for _ in range(value_count)}
        table = [self._tensor() for _ in range(tensor_count)]
        start = self._at + -self._at % metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        tensors = {}
        for name, sizes, kind, offset in table:
            if kind not in GGML_QUANT_SIZES:
                raise GgufError(f"holds {name} in type {kind}, which the gguf package does not know")
            if not sizes or sizes[0] % GGML_QUANT_SIZES[kind][0]:
                raise GgufError(f"is damaged: the rows of {name} are not whole blocks")
            tensors[name] = StoredTensor(path, start + offset, GGMLQuantizationType(kind), sizes[::-1])
        return Header(metadata, tensors)

    def _tensor(self) -> tuple[Any, ...]:
        name, (dimensions,) = self._string(), self._take("I")
        self._count(values=dimensions)
        return name, self._take(f"{dimensions}Q"), *self._take("IQ")

    def _count(self, values: int = 0, entries: int = 0) -> None:
        self._values, self._entries = self._values + values, self._entries + entries
        if self._values > MOST_VALUES or self._entries > MOST_ENTRIES:
            limit = f"{MOST_ENTRIES:,} keys and tensors, or {MOST_VALUES:,} values"
            raise GgufError(f"is damaged, or its header is over the limit of {limit}")

    def _end_of(self, nbytes: int) -> int:
        if (end := self._at + nbytes) > len(self._data):
            raise OverflowError
        if end > MOST_BYTES:
            raise GgufError(f"is damaged, or its header is over the limit of {MOST_BYTES >> 20} MB")
        return end

    def _take(self, layout: str) -> tuple[Any, ...]:
        start, self._at = self._at, self._end_of(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self._data, start)

    def _string(self) -> str:
        return self._take(f"{self._take('Q')[0]}s")[0].decode()

    def _value(self, kind: GGUFValueType) -> Any:
        if kind == GGUFValueType.STRING:
            return self._string()
        if kind == GGUFValueType.ARRAY:
            return self._list(*self._take("IQ"))
        value = self._list(kind, 1)[0]
        return float(str(np.float32(value))) if kind == GGUFValueType.FLOAT32 else value  # 0.7, not 0.699999988

    def _list(self, kind: GGUFValueType, count: int) -> list[Any]:
        self._count(values=count, entries=count * (kind == GGUFValueType.ARRAY))
        if kind == GGUFValueType.ARRAY:
            return [self._value(kind) for _ in range(count)]
        if kind != GGUFValueType.STRING:
            dtype = np.dtype(GGUFReader.gguf_scalar_to_np[kind])
            return np.frombuffer(self._take(f"{count * dtype.itemsize}s")[0], dtype).tolist()
        data, length_at, strings = self._data, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start, self._at = self._at + 8, self._end_of(8 + length_at(data, self._at)[0])
            if self._with_tokens:
                strings.append(data[start : self._at].decode(errors="replace"))
        return strings
