"""The models that a tab's picker offers."""

import re

from triptych.generation import Generation
from triptych.serving.card import ModelCard
from triptych.serving.pool import pool
from triptych.streams.stream import Stream
from triptych.ui.asking import Json
from triptych.ui.preset_summary import preset_summary


def model_list(generation: Generation, seeing: bool, owner: bool = False) -> list[Json]:
    entries = {entry.name: entry for entry in generation.directory.entries(owner=owner)}
    names = generation.directory.chat_models(seeing, owner)
    return [_described(generation.directory.card(entries[name])) for name in names if name in entries]


def true_name(generation: Generation, name: str, stream: Stream) -> str:
    """Of the model that answers to `name`, which may be an alias such as gpt-4o, or a URL."""
    entry = generation.language_entry(name, stream)
    return entry.name if entry.preset or entry in generation.catalog.configured else entry.source.name


def _described(card: ModelCard) -> Json:
    status, able = pool.status(card), card.capabilities
    abilities = able and {
        "pictures": "pictures" in able.accepts,
        "hears": "sound" in able.accepts,
        "speaks": "sound" in able.emits,
        "tools": able.tools,
        "thinks": able.reasoning,
    }
    counts = [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", status.detail)]
    return {
        "id": status.id,
        "state": "remote" if card.entry.url else status.state,
        "detail": status.detail,
        "progress": counts[0] / max(1, counts[1]) if status.state == "downloading" and len(counts) == 2 else None,
        "bytes": card.files.nbytes,
        "parameters": card.files.parameters,
        "quantization": status.quantization,
        "preset": preset_summary(card.entry),
        "abilities": [name for name, has in abilities.items() if has] if abilities else None,
    }
