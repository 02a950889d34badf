"""The last request of a conversation as code, or as the exact prompt."""

from dataclasses import replace
from typing import Literal

from triptych.generation import Generation
from triptych.requests.defaults import FALLBACK_TEMPERATURE
from triptych.streams.stream import Stream
from triptych.ui.asking import Json, Question, page_request
from triptych.ui.attaching import with_files
from triptych.ui.snippets import snippet
from triptych.ui.tool_steps import PageTools
from triptych.ui.uploads import Files


class Inspection(Question):
    style: Literal["triptych", "openai", "gradio_client", "curl", "prompt"]
    url: str  # of the app, as the browser reaches it


def inspect(generation: Generation, files: Files, asked: Inspection, stream: Stream) -> Json:
    settings = generation.settings
    body: Json = {"messages": with_files(asked.messages, files, stream, as_text=asked.style != "prompt")}
    body |= asked.settings.body(settings)
    body = PageTools(generation, asked.with_tools).offered_in(body)
    if asked.style == "prompt":
        view = generation.view_prompt(replace(page_request(generation, body, stream), effort_if_able=True), stream)
        return {"text": view.text, "note": f"{view.tokens:,} of {view.context_length:,} tokens"}
    if not generation.has_own_temperature(asked.settings.model, stream):
        body.setdefault("temperature", FALLBACK_TEMPERATURE)
    able = generation.directory.capabilities(generation.language_entry(asked.settings.model, stream), fetch=True)
    if not (able and able.reasoning):  # the page's switch is a wish, which the API would refuse
        body.pop("reasoning_effort", None)
    return {"text": snippet(asked.style, body, asked.url, bool(settings.api_key)), "note": ""}
