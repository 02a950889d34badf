"""The Image + text tab."""

from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.media import fetch
from triptych.ui.attaching import content_with, holding, message_box
from triptych.ui.interaction import Composer, Content, example_at
from triptych.ui.live_request import PRIVATE
from triptych.ui.panel import Example, Panel
from triptych.ui.uploads import STATIC

EXAMPLES = (
    ("house.png", "Describe this picture."),
    ("sign.png", "What does the sign say?"),
    ("chart.png", "Which bar is the tallest?"),
)
DEFAULT_QUESTION = "Describe this picture."
ATTACH_PHOTO = """(photo, draft, shown) =>
    photo
        ? [{text: draft?.text ?? "", files: [...(draft?.files ?? []), {...photo, mime_type: "image/png"}]}, null, false]
        : [draft, null, shown]"""


def build(generation: Generation) -> None:
    settings = generation.settings
    examples = [Example(text, fetch.data_url((STATIC / name).read_bytes(), "image/png")) for name, text in EXAMPLES]
    panel = Panel("image", generation, "Attach, paste or drop pictures, and ask about them.", examples)
    with gr.Row(elem_classes="composer"):
        box = message_box("Question", "Ask about a picture or a video")
        panel.add_buttons(box.submit)
    with gr.Row(elem_classes="options"):
        closer = gr.Checkbox(label="Look closer (finer detail, slower)", container=False)
        use_webcam = gr.Checkbox(label="Webcam", container=False)
    webcam = gr.Image(
        label="Webcam",
        sources=["webcam"],
        type="filepath",
        image_mode=None,
        height=280,
        visible=False,
        webcam_options=gr.WebcamOptions(mirror=False),
    )

    use_webcam.change(lambda shown: gr.update(visible=shown), use_webcam, webcam, **PRIVATE)
    # In the browser: as an input, Gradio would open the photo itself, with none of our limits.
    webcam.change(None, [webcam, box, use_webcam], [box, webcam, use_webcam], js=ATTACH_PHOTO, **PRIVATE)

    def read(values: list[Any], example: int | None, _: gr.Request) -> Content:
        draft = values[0] or holding("")
        text, files = (draft["text"] or "").strip(), draft["files"]
        if example is not None:
            name, text = example_at(EXAMPLES, example)
            files = [STATIC / name]
        return content_with(text or DEFAULT_QUESTION * bool(files), files, settings, "high" if values[1] else "auto")

    composer = Composer([box, closer], read, holding)
    panel.finish(composer, generation.chat_models(seeing=True), settings.system_prompt)
