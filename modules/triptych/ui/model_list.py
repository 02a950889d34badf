"""The models that a tab's picker offers."""

import re

from triptych.generation import Generation
from triptych.serving.model_facts import ModelFacts
from triptych.ui.asking import Json


def model_list(generation: Generation, seeing: bool) -> list[Json]:
    entries = {entry.name: entry for entry in generation.directory.entries()}
    names = generation.directory.chat_models(seeing)
    return [
        _described(generation.directory.facts(entries[name]), bool(entries[name].url))
        for name in names
        if name in entries
    ]


def _described(facts: ModelFacts, is_remote: bool) -> Json:
    status, able = facts.status, facts.status.capabilities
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
        "state": "remote" if is_remote else status.state,
        "detail": status.detail,
        "progress": counts[0] / max(1, counts[1]) if status.state == "downloading" and len(counts) == 2 else None,
        "bytes": facts.files.nbytes,
        "parameters": facts.files.parameters,
        "abilities": [name for name, has in abilities.items() if has] if abilities else None,
    }
