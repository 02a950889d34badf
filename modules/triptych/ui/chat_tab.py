"""The Chat tab."""

import json
from pathlib import Path
from typing import Any

import gradio as gr

from triptych.errors import InvalidRequestError
from triptych.generation import Generation
from triptych.ui.interaction import Composer, example_at
from triptych.ui.panel import Example, Panel

EXAMPLES = (
    "Why is the sky blue?",
    "Write a Python function that tests for a palindrome.",
    "Give me three ideas for a rainy afternoon.",
    "Write a short poem about a lighthouse.",
)


def build(generation: Generation) -> None:
    examples = read_examples(generation.settings.examples)
    panel = Panel("chat", generation, "Ask anything, or try one of these.", [Example(text) for text in examples])
    with gr.Row(elem_classes="composer"):
        box = gr.Textbox(
            label="Message",
            placeholder="Type a message",
            show_label=False,
            container=False,
            max_lines=8,
            autofocus=True,
            scale=1,
        )
        panel.add_buttons(box.submit)

    def read(values: list[Any], example: int | None, _: gr.Request) -> str:
        return (values[0] or "").strip() if example is None else example_at(examples, example)

    panel.finish(Composer([box], read, holding=str), generation.chat_models(), generation.settings.system_prompt)


def read_examples(setting: tuple[str, ...] | str | None) -> tuple[str, ...]:
    if not isinstance(setting, str):
        return EXAMPLES if setting is None else setting
    separator = "|"
    if setting.lower().endswith((".txt", ".json")) and "|" not in setting:
        try:
            data = Path(setting).expanduser().read_bytes()
            setting, separator = data.decode(json.detect_encoding(data)), "\n"
        except (OSError, ValueError) as error:
            raise InvalidRequestError(f"--examples {setting} cannot be read: {error}.") from None
    if not setting.lstrip().startswith("["):
        return tuple(text.strip() for text in setting.split(separator) if text.strip())
    try:
        listed = json.loads(setting)
    except ValueError as error:
        raise InvalidRequestError(f"--examples is not valid JSON: {error}.") from None
    if not all(isinstance(text, str) for text in listed):
        raise InvalidRequestError("--examples must be a list of strings.")
    return tuple(listed)
