"""Documents and videos, made here."""

import base64
import io
import zipfile
from html import escape

import av
import docx
from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont

FILLER = (
    "Week {n} was quiet on the estate. The gardeners trimmed the hedges along the drive and raked the gravel. "
    "Rain fell on two days, and the pond stayed clear. The kitchen ordered flour, tea and soap as usual. "
)
SECRET = "The key to the boathouse is kept under the blue flowerpot."
SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONSHIPS = f"{SCHEMAS}/officeDocument/2006/relationships"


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


def packed(parts):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return output.getvalue()


def links(*pairs):
    """A part of relationships, from (kind, target) pairs. Their ids are r0, r1 and so on."""
    listed = "".join(
        f'<Relationship Id="r{at}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for at, (kind, target) in enumerate(pairs)
    )
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{listed}</Relationships>'


def workbook(sheets, hidden=(), before="", after=""):
    """Each sheet is rows of texts, numbers, (number, format) pairs or a cell's own XML. A tuple is a hidden row."""
    formats, main = ["General"], f'xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{RELATIONSHIPS}"'

    def cell(value, place):
        if isinstance(value, str):
            inner = ">" + value if value.startswith("<") else f' t="inlineStr"><is><t>{escape(value)}</t></is>'
            return f'<c r="{place}"{inner}</c>' if value else ""
        number, code = value if isinstance(value, tuple) else (value, "General")
        formats.append(code)
        return f'<c r="{place}" s="{len(formats) - 1}"><v>{number}</v></c>'

    def row(values, number):
        cells = "".join(cell(value, f"{chr(65 + at)}{number}") for at, value in enumerate(values))
        return f'<row r="{number}" hidden="{int(isinstance(values, tuple))}">{cells}</row>'

    parts = {
        f"xl/worksheets/sheet{at}.xml": f"<worksheet {main}>{before}<sheetData>"
        + "".join(row(values, number) for number, values in enumerate(rows, 1))
        + f"</sheetData>{after}</worksheet>"
        for at, rows in enumerate(sheets.values())
    }
    names = "".join(
        f'<sheet name="{name}" sheetId="{at + 1}" r:id="r{at}" state="{"hidden" if name in hidden else "visible"}"/>'
        for at, name in enumerate(sheets)
    )
    codes = "".join(f'<numFmt numFmtId="{164 + at}" formatCode="{escape(code)}"/>' for at, code in enumerate(formats))
    styles = "".join(f'<xf numFmtId="{164 + at}"/>' for at in range(len(formats)))
    return packed(
        {
            "_rels/.rels": links(("officeDocument", "xl/workbook.xml")),
            "xl/workbook.xml": f"<workbook {main}><sheets>{names}</sheets></workbook>",
            "xl/_rels/workbook.xml.rels": links(*(("worksheet", name.removeprefix("xl/")) for name in parts)),
            "xl/styles.xml": f"<styleSheet {main}><numFmts>{codes}</numFmts><cellXfs>{styles}</cellXfs></styleSheet>",
            **parts,
        }
    )
