"""The Image + text tab."""

from pathlib import Path
from typing import Any

import gradio as gr

from triptych.generation import Generation
from triptych.media import fetch, images
from triptych.requests.refusals import blaming, refuse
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
        box = gr.MultimodalTextbox(
            label="Question",
            placeholder="Ask about a picture",
            show_label=False,
            container=False,
            file_count="multiple",
            submit_btn=False,
            max_lines=8,
            max_plain_text_length=10**7,  # longer pastes would turn into files
            scale=1,
        )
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
        draft, detail = values[0] or {"text": "", "files": []}, "high" if values[1] else "auto"
        text, files = (draft["text"] or "").strip(), draft["files"]
        if example is not None:
            name, text = example_at(EXAMPLES, example)
            files = [STATIC / name]
        if len(files) > settings.max_images:
            refuse("images", f"are over the limit of {settings.max_images}")
        parts: list[dict[str, Any]] = []
        for file in files:
            with blaming(Path(file).name):
                url = images.portable_url(images.as_picture(file, settings.max_image_pixels))
            parts.append({"type": "image_url", "image_url": {"url": url, "detail": detail}})
        return [*parts, {"type": "text", "text": text or DEFAULT_QUESTION}] if parts else text

    composer = Composer([box, closer], read, holding=lambda text: {"text": text, "files": []})
    panel.finish(composer, generation.chat_models(seeing=True), settings.system_prompt)
