"""The Chat tab."""

from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.ui.attaching import content_with, holding, message_box
from triptych.ui.examples import read_examples
from triptych.ui.interaction import Composer, Content, example_at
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
        box = message_box("Message", "Type a message, or attach a document", autofocus=True)
        panel.add_buttons(box.submit)

    def read(values: list[Any], example: int | None, _: gr.Request) -> Content:
        if example is not None:
            return example_at(examples, example)
        draft = values[0] or holding("")
        return content_with((draft["text"] or "").strip(), draft["files"], generation.settings)

    composer = Composer([box], read, holding, has_tools=True)
    panel.finish(composer, generation.chat_models(), generation.settings.system_prompt)
