"""Models that were quantized before they were saved. Imports no torch."""

from collections import Counter
from pathlib import Path
from typing import Any

from triptych.models.gguf import naming
from triptych.models.gguf.header import read_header


def stored_quantization(config: dict[str, Any]) -> str:
    """The method that a config.json names, or "none"."""
    stated = config.get("quantization_config")
    return str(stated.get("quant_method") or "none") if isinstance(stated, dict) else "none"


def gguf_quantization(first: Path | None) -> str:
    """As the file's name has it, or else the type that most of its bytes are in; "none" for floats."""
    sizes: Counter[str] = Counter()
    for tensor in read_header(first).tensors.values() if first else ():
        sizes[tensor.type.name] += tensor.nbytes
    quantized = [name for name, _ in sizes.most_common() if not naming.FLOATS.fullmatch(name)]
    if not (first and quantized):
        return "none"
    tag = naming.tag_of(first.name)
    return quantized[0] if tag == first.name or naming.FLOATS.fullmatch(tag) else tag
