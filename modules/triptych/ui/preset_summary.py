"""What the page shows of a preset, to whoever may name it."""

from triptych.backends.entry import ModelEntry
from triptych.home.presets import Preset
from triptych.ui.asking import Json


def preset_summary(entry: ModelEntry) -> Json | None:
    """`PresetSummary` in static/scripts/chat/presets.js. To the page, a table with only `defaults` is a preset too."""
    if not (entry.preset or entry.defaults):
        return None
    preset = entry.preset or Preset(entry.name, entry.source.name)
    is_private = not entry.base and (entry.source.is_path or entry.url) and preset.model == entry.source.name
    return {
        "model": "" if is_private else preset.model,  # a folder of the owner's, or another server's name for it
        "system": preset.system,
        "files": [file.name for file in preset.files],
        "options": entry.defaults,
        "hasTools": bool(preset.mcp_config or entry.defaults.get("tools")),
        "isSaved": bool(entry.base),
    }
