"""A preset laid over its model, or over another preset."""

from dataclasses import replace

from triptych.backends.entry import ModelEntry
from triptych.errors import InvalidRequestError
from triptych.home.presets import Preset
from triptych.requests.chat_body import BUDGET_NAMES
from triptych.requests.defaults import overlaid

ONE_KIND_OF_TOOLS = "a preset has either an MCP file, whose tools run here, or 'tools' that the caller runs, not both."
# These are about one model's tokens or template, and would mislead another.
MODELS_OWN = (
    "logit_bias",
    "stop_token_ids",
    "generation_config",
    "chat_template_kwargs",
    "reasoning_effort",
    *BUDGET_NAMES,
)


def layered(under: Preset, over: Preset) -> Preset:
    """The model is `under`'s. What `over` sets replaces the rest, but files add up, except under one name."""
    names = {file.name for file in over.files}
    options = overlaid(under.options, {"tools": None} if over.mcp_config else {})
    return replace(
        under,
        name=over.name,
        system=over.system or under.system,
        options={name: value for name, value in overlaid(options, over.options).items() if value is not None},
        files=(*(file for file in under.files if file.name not in names), *over.files),
        mcp_config=over.mcp_config or ("" if over.options.get("tools") else under.mcp_config),
    )


def derived(base: ModelEntry, preset: Preset) -> ModelEntry:
    """It has the source and the load settings of `base`, and so the same weights."""
    if base.kind != "language":
        raise InvalidRequestError(f"The preset {preset.name} needs a language model, and {base.name} is none.")
    whole = layered(replace(base.preset or Preset("", ""), model=base.name, options=base.defaults), preset)
    return replace(base, name=preset.name, defaults=whole.options, preset=whole)


def standing_in(seeing: ModelEntry, entry: ModelEntry) -> ModelEntry:
    """The vision model, for a chat with pictures that `entry` cannot see. A preset's options go along."""
    if not entry.preset:
        return seeing
    options = {name: value for name, value in entry.defaults.items() if name not in MODELS_OWN}
    return replace(seeing, defaults=overlaid(seeing.defaults, options), base=seeing)
