"""The Chat tab."""

from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.ui.examples import read_examples
from triptych.ui.interaction import Composer, example_at
from triptych.ui.panel import Example, Panel

EXAMPLES = (
    "Why is the sky blue?",
    "Write a Python function that tests for a palindrome.",
    "Give me three ideas for a rainy afternoon.",
    "Write a short poem about a lighthouse.",
)


def build(generation: Generation) -> None:
    given = generation.settings.examples
    examples = EXAMPLES if given is None else read_examples(given)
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
