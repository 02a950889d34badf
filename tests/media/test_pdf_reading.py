"""PDFs as a person sees them. The readers run in this process here, which saves starting one for each."""

import io

import pytest
from fpdf import FPDF
from PIL import Image, ImageDraw, ImageFont

from triptych.media.documents.pdf import scans
from triptych.media.documents.pdf.pages import laid_out, read_pdf
from triptych.media.documents.pdf.runs import Run
from triptych.media.documents.pdf.scans import recognise_pages
from triptych.media.documents.reading import Bounds

BOUNDS = Bounds(100, 10**7, 10)
FONT = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica%s>>"
HEADER = "Case 24-1234, document 17, filed on the fourth of March with the clerk of the court"
HEADER += " for the northern district, page one"


def stream(text):
    return f"<</Length {len(text)}>>stream\n{text}\nendstream"


def drawn(content, page="", notes=(), letters=()):
    """One page. In the font /G, the codes from "a" on mean `letters`."""
    meanings = "".join(f"<{97 + at:x}><{each.encode('utf-16-be').hex()}>" for at, each in enumerate(letters))
    listed = " ".join(f"{6 + at} 0 R" for at in range(len(notes)))
    fonts = f"<</Font<</F{FONT % ''}/G{FONT % '/ToUnicode 5 0 R'}>>>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{listed}]/DR{fonts}>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 600]/Contents 4 0 R/Resources{fonts}/Annots[{listed}]{page}>>",
        stream(content),
        stream(f"begincmap {len(letters)} beginbfchar {meanings} endbfchar endcmap"),
        *(f"<</Type/Annot/DA(/F 10 Tf 0 g){note}>>" for note in notes),
    ]
    body = "".join(f"{at} 0 obj\n{each}\nendobj\n" for at, each in enumerate(objects, 1))
    [text] = read_pdf(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>".encode(), BOUNDS).pages
    return text


def at(x, y, text, size=10, font="F"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET\n"


def lines(*texts, x=50, y=500):
    return "".join(at(x, y - 12 * row, text) for row, text in enumerate(texts))


def cells(rows):
    return "".join(at(55 + 90 * x, 500 - 20 * y, text) for y, row in enumerate(rows) for x, text in enumerate(row))


def box(column, row, wide=1, tall=1):
    return f"{50 + 90 * column} {514 - 20 * (row + tall)} {90 * wide} {20 * tall} re S\n"


def test_each_value_of_a_form_stands_by_its_label():
    def tick(x, state):
        looks = f"/V/{state}/AS/{state}/AP<</N<</Yes 4 0 R>>>>"
        return f"/Subtype/Widget/FT/Btn/T(box{x})/Rect[{x} 461 {x + 10} 471]{looks}"

    fields = [
        f"/Subtype/Widget/FT/Tx/T(f{y})/V({value})/Rect[100 {y - 2} 250 {y + 9}]"
        for y, value in [(476, "Bo"), (500, "Ann"), (488, "")]
    ]
    fields += ["/Subtype/Widget/FT/Tx/T(unseen)/V(No)/F 2/Rect[300 498 400 509]", tick(50, "Off"), tick(150, "Yes")]
    fields += ["/Subtype/Widget/FT/Ch/Ff 131072/T(c)/V(2)/Opt[[(1)(Red)][(2)(Blue)]]/Rect[100 448 200 459]"]
    labels = (
        lines("Name:", "Spouse:", "Doctor:") + at(64, 463, "Smoker") + at(164, 463, "Diabetic") + at(50, 450, "Eyes:")
    )
    assert drawn(labels, notes=fields) == "Name: Ann\nSpouse: [blank]\nDoctor: Bo\n[ ] Smoker [x] Diabetic\nEyes: Blue"


def test_values_that_are_printed_over_a_form_find_their_labels():
    text = drawn(lines("Name:", "Spouse:", "Doctor:") + at(120, 500, "Ann") + at(120, 476, "Bo"))
    assert text == "| Name: | Ann |\n| --- | --- |\n| Spouse: |  |\n| Doctor: | Bo |"


@pytest.mark.parametrize(
    "rules",
    [
        "",
        "".join(box(column, row) for column in range(3) for row in range(4)),
        "".join(box(column, 0) + box(column, 1, tall=3) for column in range(3)),
        "".join(box(0, row, wide=3) for row in range(4)),
    ],
    ids=["none", "all", "columns", "rows"],
)
def test_a_tables_empty_cells_keep_their_columns_however_it_is_ruled(rules):
    rows = [("Name", "Debit", "Credit"), ("Ann", "500", ""), ("Bo", "", "300"), ("Cy", "10", "20")]
    table = "| Name | Debit | Credit |\n| --- | --- | --- |\n| Ann | 500 |  |\n| Bo |  | 300 |\n| Cy | 10 | 20 |"
    assert (
        drawn(at(50, 530, "Before.") + cells(rows) + rules + at(50, 400, "After.")) == f"Before.\n\n{table}\n\nAfter."
    )


def test_a_merged_cell_is_repeated_wherever_it_applies():
    rules = box(0, 0) + box(1, 0, wide=2) + box(0, 1, tall=2) + "".join(box(x, y) for x in (1, 2) for y in (1, 2))
    text = drawn(cells([("Region", "Sales"), ("North", "1", "2"), ("", "3", "4")]) + rules)
    assert text == "| Region | Sales | Sales |\n| --- | --- | --- |\n| North | 1 | 2 |\n| North | 3 | 4 |"


def test_columns_of_prose_and_lists_are_no_tables():
    left, right = (
        [f"This is line {row} of the column on the {side}" for row in range(5)] for side in ("left", "right")
    )
    assert drawn(lines(*left) + lines(*right, x=320)).split("\n") == [*left, "", *right]
    assert drawn(lines("1.", "2.", "3.") + lines("Tea", "Jam", "Oil", x=75)) == "1. Tea\n2. Jam\n3. Oil"


def test_scripts_stay_apart_and_headings_are_marked():
    def script(text, rise=4):
        return f") Tj /F 7 Tf {rise} Ts ({text}) Tj /F 10 Tf 0 Ts ("

    line = f"10{script(6)} cells, $40{script(2)} a day, 2{script('-12')} of H{script(2, -2)}O on the 4{script('th')}."
    text = drawn(at(50, 550, "Results", 16) + lines(line))
    assert text == "# Results\n\n10^6 cells, $40^2 a day, 2^-12 of H2O on the 4th."


def test_a_hyphen_at_a_lines_end_goes_only_from_a_broken_word():
    text = drawn(
        lines(
            "Part AB-", "CD7 has infor-", "mation on 1990-", "1995. To re-sign is to re-", "sign, as is well-", "known."
        )
    )
    assert text == "Part AB-CD7 has information on 1990-1995. To re-sign is to re-sign, as is well-known."


@pytest.mark.parametrize("turn", ["", "0 1 -1 0 600 0 cm ", "-1 0 0 -1 600 600 cm "])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_turned_page_is_read_from_its_first_line(rotation, turn):
    assert (
        drawn(turn + lines("First line", "Second line", "Third"), f"/Rotate {rotation}")
        == "First line\nSecond line\nThird"
    )


@pytest.mark.parametrize(
    ("glyphs", "letters", "text"),
    [
        ("ed 250 cba", ["س", "لا", "م", "ف", "ي"], "سلام 250 في"),
        ("ed PDF 1.5 cba", ["س", "\ufefc", "م", "ف", "ي"], "سلام PDF 1.5 في"),
        ("WE SAY dcba TO YOU", "שלום", "WE SAY שלום TO YOU"),
    ],
)
def test_right_to_left_scripts_come_in_the_order_of_reading(glyphs, letters, text):
    assert drawn(at(50, 500, glyphs, font="G"), letters=letters) == text


def test_typed_notes_and_comments_are_read():
    notes = [
        "/Subtype/FreeText/Contents(Now Friday)/Rect[50 482 200 494]",
        "/Subtype/Text/Contents(Why?)/Rect[50 400 60 410]",
    ]
    assert drawn(lines("On Monday."), notes=notes) == "On Monday.\nNow Friday\n\n[comment: Why?]"


def with_picture(image, text, height):
    file = FPDF()
    file.add_page()
    file.set_font("helvetica", size=8)
    file.image(image, 0, 0, 210, height)
    file.multi_cell(0, 4, text)
    return bytes(file.output())


def test_a_scan_under_a_typed_header_is_read_and_a_photograph_is_named():
    paper = Image.new("L", (840, 1188), 255)
    for y, row in enumerate([("Room", "Code", "Floor"), ("Cellar", "4821", ""), ("Attic", "", "3rd")]):
        for x, text in enumerate(row):
            ImageDraw.Draw(paper).text((100 + 200 * x, 300 + 40 * y), text, 0, ImageFont.load_default(24))
    data = with_picture(paper, HEADER, 297)
    found = read_pdf(data, BOUNDS)
    assert (found.pages, found.scans, found.unread) == ([HEADER], [0], [])
    paper.rotate(-89, Image.BICUBIC, expand=True, fillcolor=255).save(sideways := io.BytesIO(), "PDF")
    table = "| Room | Code | Floor |\n| --- | --- | --- |\n| Cellar | 4821 |  |\n| Attic |  | 3rd |"
    assert [recognise_pages(each, BOUNDS, [0], 1) for each in (data, sideways.getvalue())] == [[table]] * 2
    found = read_pdf(with_picture(Image.new("RGB", (90, 90), "navy"), HEADER, 200), BOUNDS)
    assert (found.scans, found.unread) == ([], ["1 picture"])


def test_a_scans_columns_are_read_in_turn_even_where_ocr_joined_two_lines():
    runs = [Run("Title", 150, 260, 0, 10)]
    for row in range(1, 10):
        halves = [Run(f"left{row}", 0, 200, 12 * row, 10), Run(f"right{row}", 204, 400, 12 * row, 10)]
        runs += [Run("left5 right5", 0, 400, 60, 10)] if row == 5 else halves
    wanted = ["Title", *(f"{side}{row}" for side in ("left", "right") for row in range(1, 10))]
    assert [line.text for line in laid_out(scans._by_column(runs))] == wanted
