"""The drawer that shows the exact prompt, and the conversation as code."""

from typing import Any

import gradio as gr

from triptych.errors import TriptychError
from triptych.generation import Generation
from triptych.requests.body import Body
from triptych.requests.defaults import FALLBACK_TEMPERATURE
from triptych.ui.answering import page_request
from triptych.ui.controls import Controls
from triptych.ui.conversation import read_conversation
from triptych.ui.gradio_private import event_data
from triptych.ui.live_request import PRIVATE, stream_for
from triptych.ui.snippets import STYLES, snippet
from triptych.ui.tool_steps import PageTools

PROMPT = "Exact prompt"


class _Inspected(Body):
    conversation: str
    url: str  # of the API, as the browser reaches it


def build_inspector(
    generation: Generation, frame: gr.HTML, controls: Controls, ask: dict[str, Any], has_tools: bool
) -> None:
    """`ask` has panel.js send the conversation, as the frame's `inspect` event."""
    with gr.Accordion("Get code, or see the exact prompt", open=False) as drawer:
        style = gr.Radio([*STYLES, PROMPT], value=STYLES[0], show_label=False, container=False)
        shown = gr.Textbox(
            label="Code",
            lines=8,
            max_lines=24,
            interactive=False,
            buttons=["copy"],
            autoscroll=False,
            elem_classes="inspected",
        )

    def inspect(event: gr.EventData, visitor: gr.Request, chosen: str, *values: Any) -> Any:
        settings, given = generation.settings, Controls(*values)
        stream = stream_for(visitor)
        try:
            sent = _Inspected.read(event_data(event), settings)
            conversation = read_conversation(sent.conversation, settings)
            conversation.system = given.system or ""
            while conversation.turns and conversation.turns[-1].role == "assistant":
                conversation.turns.pop()
            messages = conversation.messages + ([] if conversation.turns else [{"role": "user", "content": "Hello!"}])
            body = {"messages": messages} | given.body(settings)
            if chosen != PROMPT:
                if not generation.has_own_temperature(given.model or "default", stream):
                    body.setdefault("temperature", FALLBACK_TEMPERATURE)
                code = snippet(chosen, body, sent.url, bool(settings.api_key))
                return gr.update(value=code, label="Code")
            body = PageTools(generation, has_tools).offered_in(body)
            view = generation.view_prompt(page_request(generation, body, stream), stream)
        except TriptychError as error:
            return gr.update(value=str(error), label="Error")
        finally:
            stream.cancel()
        return gr.update(value=view.text, label=f"Prompt: {view.tokens:,} of {view.context_length:,} tokens")

    frame.inspect(inspect, [style, *controls.all], shown, trigger_mode="multiple", **PRIVATE)
    gr.on([drawer.expand, style.change, *(control.change for control in controls.all)], **ask)
