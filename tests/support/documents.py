"""Documents and videos, made here."""

import base64
import io

import av
import docx
from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont

FILLER = (
    "Week {n} was quiet on the estate. The gardeners trimmed the hedges along the drive and raked the gravel. "
    "Rain fell on two days, and the pond stayed clear. The kitchen ordered flour, tea and soap as usual. "
)
SECRET = "The key to the boathouse is kept under the blue flowerpot."


def report(pages=60, facts=None):
    """The texts of its pages. `facts` are added to theirs, by number."""
    facts = {37: SECRET} if facts is None else facts
    return [FILLER.format(n=n) * 3 + facts.get(n, "") for n in range(1, pages + 1)]


def scan_of(text):
    image = Image.new("RGB", (1000, 240), "white")
    ImageDraw.Draw(image).multiline_text((60, 80), text, "black", ImageFont.load_default(64))
    return image


def pdf(pages, password=None):
    """A page is a text or a picture."""
    file = FPDF()
    file.set_auto_page_break(False)
    file.set_font("helvetica", size=11)
    for page in pages:
        file.add_page(format="a4" if isinstance(page, str) else (210, 51))  # a strip is few tiles
        file.multi_cell(0, 6, page) if isinstance(page, str) else file.image(page, 0, 0, 210)
    if password is not None:
        file.set_encryption("owner", password)
    return bytes(file.output())


def word(pages, table=()):
    file, output = docx.Document(), io.BytesIO()
    for number, text in enumerate(pages):
        if number:
            file.add_page_break()
        file.add_paragraph(text)
    grid = file.add_table(0, 2) if table else None
    for row in table:
        for cell, text in zip(grid.add_row().cells, row, strict=True):
            cell.text = text
    file.save(output)
    return output.getvalue()


def film(colours, container="mp4", codec="libx264", rate=10, rotation=0, size=(160, 96), **options):
    """A second of each colour, with a white mark at the top left."""
    output = io.BytesIO()
    with av.open(output, "w", container) as file:
        track = file.add_stream(codec, rate, width=size[0], height=size[1], options=options)
        track.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        if rotation:
            track.set_display_rotation(rotation)
        for colour in colours:
            image = Image.new("RGB", size, colour)
            image.paste("white", (0, 0, 16, 16))
            for _ in range(rate):
                file.mux(track.encode(av.VideoFrame.from_image(image)))
        file.mux(track.encode(None))
    return output.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def with_file(question, data, name):
    part = {"type": "file", "file": {"filename": name, "file_data": f"data:application/pdf;base64,{in_base64(data)}"}}
    return [{"role": "user", "content": [part, {"type": "text", "text": question}]}]
