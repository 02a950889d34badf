"""A conversation on the page, which all three tabs are built around.

panel.js owns the conversation. It sends it with each action, and the server streams back a `View` to show.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from html import escape
from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.ui.controls import Controls, build_controls
from triptych.ui.gradio_private import event_data
from triptych.ui.inspector import build_inspector
from triptych.ui.interaction import Composer, Interaction
from triptych.ui.live_request import PRIVATE

FRAME = """
<div class="toolbar">
  <button type="button" data-action="new">New chat</button>
  <select aria-label="Saved conversations"></select>
  <button type="button" data-action="export">Export</button>
  <button type="button" data-action="import">Import</button>
  <button type="button" data-action="delete">Delete</button>
  <input type="file" accept=".json,.txt,application/json" aria-label="Conversation file" hidden>
</div>
<div class="scroller" role="log" aria-label="Conversation">
  <div class="welcome"><p>{invitation}</p><div class="examples"></div></div>
  <div class="thread"></div><div class="live"></div>
  <p class="notice error" role="alert"></p>
</div>
"""


@dataclass(frozen=True)
class Example:
    text: str
    picture_url: str | None = None


class Panel:
    def __init__(self, name: str, generation: Generation, invitation: str, examples: list[Example]) -> None:
        self._name = name
        self._generation = generation
        self._running: dict[str | None, Interaction] = {}  # by visitor
        listed = [vars(example) for example in examples]
        self._frame = gr.HTML(
            html_template=FRAME.format(invitation=escape(invitation)),
            js_on_load=f"triptych.mount('{name}', element, props.examples, trigger); // 'act', 'halt', 'inspect'",
            apply_default_css=False,
            elem_classes="conversation",
            examples=listed,
        )
        self._channel = gr.HTML(
            html_template="",
            js_on_load=f"watch('value', () => triptych.panels['{name}'].show(props.value));",
            elem_classes="channel",
        )

    def call(self, method: str) -> dict[str, Any]:
        """Arguments for an event that only calls panel.js."""
        return {"fn": None, "js": f"(value) => {{ triptych.panels['{self._name}'].{method}; }}", **PRIVATE}

    def add_buttons(self, submitted: Any) -> None:
        """Send, which acts like the `submitted` event if there is one, and Stop."""
        size: dict[str, Any] = {"size": "md", "scale": 0, "min_width": 64}
        if submitted:
            send = gr.Button("Send", variant="primary", **size)
            gr.on([submitted, send.click], **self.call("act({action: 'send'})"))
        gr.Button("Stop", **size).click(**self.call("stop()"))

    def finish(self, composer: Composer, models: list[str], system: str) -> None:
        """Add the settings under the tab's own inputs, and connect everything."""
        settings = self._generation.settings
        with gr.Column(elem_classes="drawers"):
            controls = build_controls(
                models,
                system,
                any_model=not settings.force_model and (not settings.public or bool(settings.allow_models)),
            )
            build_inspector(self._generation, self._frame, controls, self.call("inspect()"), composer.has_tools)

        async def act(event: gr.EventData, visitor: gr.Request, *values: Any) -> AsyncIterator[tuple[Any, Any, Any]]:
            count = len(controls.all)
            run = Interaction(self._generation, visitor, Controls(*values[:count]), composer, list(values[count:]))
            self._running[visitor.session_hash] = run
            try:
                async with aclosing(run.perform(event_data(event))) as changes:
                    async for _ in changes:
                        yield run.view.sent(), run.boxes.pop("draft", gr.skip()), run.boxes.pop("system", gr.skip())
            finally:
                self._running.pop(visitor.session_hash, None)

        async def halt(visitor: gr.Request) -> None:
            if run := self._running.get(visitor.session_hash):
                run.stop()

        outputs = [self._channel, composer.inputs[0], controls.system]
        acted = self._frame.act(act, controls.all + composer.inputs, outputs, trigger_mode="multiple", **PRIVATE)
        acted.failure(**self.call("disconnected()"))
        self._frame.halt(halt, queue=False, trigger_mode="multiple", **PRIVATE)
