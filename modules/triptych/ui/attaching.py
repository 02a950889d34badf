"""A message box that takes files, and its draft as a message's content."""

import mimetypes
from pathlib import Path
from typing import Any

import gradio as gr

from triptych.errors import TooLargeError
from triptych.media import fetch, images, sniffing
from triptych.requests.refusals import blaming, refuse
from triptych.settings import Limits
from triptych.types import Detail

SHARE_OF_A_CONVERSATION = 0.5  # which travels as JSON, with its files in base64


def message_box(label: str, placeholder: str, autofocus: bool = False) -> gr.MultimodalTextbox:
    return gr.MultimodalTextbox(
        label=label,
        placeholder=placeholder,
        show_label=False,
        container=False,
        file_count="multiple",
        submit_btn=False,
        max_lines=8,
        max_plain_text_length=10**7,  # longer pastes would turn into files
        autofocus=autofocus,
        scale=1,
    )


def holding(text: str) -> dict[str, Any]:
    return {"text": text, "files": []}


def content_with(text: str, files: list[Any], limits: Limits, detail: Detail = "auto") -> str | list[dict[str, Any]]:
    if len(files) > limits.max_images:
        refuse("files", f"are over the limit of {limits.max_images}")
    parts, room = [], SHARE_OF_A_CONVERSATION * limits.max_json_mb * 1e6
    for file in map(Path, files):
        data = file.read_bytes()
        medium = "document" if sniffing.as_document(data, file.name) else sniffing.medium_of(data)
        if medium == "picture":
            with blaming(file.name):
                pages = images.pages(images.as_picture(data, limits.max_image_pixels))
                if len(pages) > limits.max_images:
                    raise TooLargeError(f"It has {len(pages)} pages; the limit is {limits.max_images} images.")
                urls = list(map(images.portable_url, pages))
            parts += [{"type": "image_url", "image_url": {"url": url, "detail": detail}} for url in urls]
        elif not medium:
            raise sniffing.unknown_file(file.name)
        elif (room := room - len(data)) < 0:
            most = SHARE_OF_A_CONVERSATION * limits.max_json_mb
            raise TooLargeError(f"{file.name} takes the message's files over the page's limit of {most:g} MB.")
        else:
            encoded = fetch.data_url(data, mimetypes.guess_type(file.name)[0] or "application/octet-stream")
            parts.append({"type": "file", "file": {"filename": file.name, "file_data": encoded}})
    return [*parts, *([{"type": "text", "text": text}] if text else [])] if parts else text
