"""A conversation's settings: the controls, and the requests that their values ask for."""

from dataclasses import dataclass, fields
from typing import Any

import gradio as gr

from triptych.requests.defaults import FALLBACK_TEMPERATURE
from triptych.requests.json_limits import load_json
from triptych.settings import Limits
from triptych.ui.live_request import PRIVATE

OFF, SAMPLES, TEMPERATURES, MODELS = "Off", "Three samples", "Two temperatures", "Two models"
Body = dict[str, Any]


@dataclass(frozen=True)
class Controls:
    """Holds the components while the page is built, and their values while an event runs."""

    model: Any
    system: Any
    temperature: Any
    top_p: Any
    max_tokens: Any
    seed: Any
    compare: Any
    other_model: Any
    other_temperature: Any
    schema: Any
    tools: Any

    @property
    def all(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]

    def body(self, limits: Limits) -> Body:
        """In the API's terms. A slider that was left where it starts leaves the choice to the model's config."""
        tools, schema = (self.tools or "").strip(), (self.schema or "").strip()
        body = {
            "model": self.model,
            "temperature": None if self.temperature == FALLBACK_TEMPERATURE else self.temperature,
            "top_p": None if self.top_p == 1 else self.top_p,
            "max_tokens": _whole_number(self.max_tokens),
            "seed": _whole_number(self.seed),
            "tools": load_json(tools, limits, "The Tools box") if tools else None,
        }
        if schema:
            schema = load_json(schema, limits, "The JSON Schema box")
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        return {name: value for name, value in body.items() if value is not None}

    def contenders(self, limits: Limits, alone: bool) -> list[tuple[list[str], Body]]:
        """A body for each request of a comparison, with a label for each of its choices."""
        body, mode = self.body(limits), OFF if alone else self.compare
        if mode == SAMPLES:
            return [([f"Sample {number}" for number in (1, 2, 3)], body | {"n": 3})]
        if mode == TEMPERATURES:
            return [
                ([f"Temperature {t:g}"], body | {"temperature": t}) for t in (self.temperature, self.other_temperature)
            ]
        if mode == MODELS:
            return [([str(name).rpartition("/")[2]], body | {"model": name}) for name in (self.model, self.other_model)]
        return [([""], body)]


def build_controls(models: list[str], system: str, any_model: bool) -> Controls:
    def picker(label: str, **options: Any) -> gr.Dropdown:
        return gr.Dropdown(models, label=label, allow_custom_value=any_model, **options)

    with gr.Accordion("Settings", open=False):
        model = picker("Model", value=models[0], info="Pick one, or type any Hub id." if any_model else None)
        system_box = gr.Textbox(system, label="System prompt", lines=2)
        with gr.Row():
            temperature = gr.Slider(0, 2, FALLBACK_TEMPERATURE, step=0.05, label="Temperature", min_width=200)
            top_p = gr.Slider(0.05, 1, 1, step=0.05, label="Top p", min_width=200)
        with gr.Row():
            max_tokens = gr.Textbox(label="Max tokens", placeholder="Up to the context", max_lines=1, min_width=120)
            seed = gr.Textbox(label="Seed", placeholder="Random", max_lines=1, min_width=120)
        compare = gr.Radio([OFF, SAMPLES, TEMPERATURES, MODELS], value=OFF, label="Compare side by side")
        other_model = picker("Second model", value=models[min(1, len(models) - 1)], visible=False)
        other_temperature = gr.Slider(0, 2, 1.2, step=0.05, label="Second temperature", visible=False)
        with gr.Row():
            example = '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}'
            schema = gr.Textbox(
                label="JSON Schema", info="Forces the answer's shape.", placeholder=example, lines=3, min_width=260
            )
            example = '[{"type": "function", "function": {"name": "get_time"}}]'
            tools = gr.Textbox(label="Tools", info="As in the OpenAI API.", placeholder=example, lines=3, min_width=260)

    def reveal(mode: str) -> list[Any]:
        return [gr.update(visible=mode == MODELS), gr.update(visible=mode == TEMPERATURES)]

    compare.change(reveal, compare, [other_model, other_temperature], **PRIVATE)
    return Controls(
        model, system_box, temperature, top_p, max_tokens, seed, compare, other_model, other_temperature, schema, tools
    )


def _whole_number(text: str | None) -> int | str | None:
    """What is no number passes through, for the request's own check to name."""
    try:
        return int(text) if text and text.strip() else None
    except ValueError:
        return text
