"""What the names of GGUF files say: their quantization, and which files are parts of one model."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
FLOATS = re.compile(r"B?FP?16|FP?32", re.IGNORECASE)
TAG = re.compile(
    rf"(?<![a-z\d])(UD-)?([IT]?Q\d(_[a-z\d]{{1,3}})+|{FLOATS.pattern}|(MX|NV)FP4(_MOE)?)(?![a-z\d])", re.IGNORECASE
)
COMPANION = re.compile(r"mmproj|^(mtp|eagle3)-", re.IGNORECASE)  # they lie beside a model, with its tags


def parts_of(name: str) -> list[str]:
    """Every file of the model, from the name of any."""
    if not (split := PART.search(name)) or not int(split[1]):
        return [name]
    return [PART.sub(f"-{number:05}-of-{split[1]}", name) for number in range(1, int(split[1]) + 1)]


def tag_of(name: str) -> str:
    """Such as Q4_K_M; the file's own name where it shows none."""
    found = [match[0] for match in TAG.finditer(name)]
    found = [tag for tag in found if not FLOATS.fullmatch(tag)] or found  # some names also say what they were made from
    return found[-1].upper() if found else name


def models_among(files: Iterable[str]) -> dict[str, str]:
    """The first file of each model, by the shortest name that tells it from the others."""
    whole = (name for name in files if name.lower().endswith(".gguf"))
    firsts = sorted({parts_of(name)[0] for name in whole if not _is_companion(PurePosixPath(name).name)})
    tags = [tag_of(name) for name in firsts]
    return {tag if tags.count(tag) == 1 else name: name for tag, name in zip(tags, firsts, strict=True)}


def matching(tag: str, files: Iterable[str]) -> list[str]:
    """The first file of each model that `tag` may mean. A model that is there both whole and in parts counts once."""
    firsts, tag = models_among(files).values(), tag.upper()
    found = [name for name in firsts if tag in (name.upper(), PurePosixPath(name).name.upper(), tag_of(name))]
    found = found or [name for name in firsts if tag_of(name) == f"UD-{tag}"]
    return [name for name in found if not PART.search(name) or PART.sub("", name) not in found]


def _is_companion(name: str) -> bool:
    """A model that was quantized with an importance matrix may say so in its name."""
    return bool(COMPANION.search(name)) or ("imatrix" in name.lower() and not TAG.search(FLOATS.sub("", name)))
