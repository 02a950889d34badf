"""Office files, OpenDocument, EPUB and HTML as a person sees them. The readers run in this process here."""

from pkgutil import resolve_name

import pytest

from tests.support.documents import RELATIONSHIPS, SCHEMAS, links, packed, workbook
from triptych.media import sniffing
from triptych.media.documents.extraction import TASKS
from triptych.media.documents.reading import Bounds, OversizedError, UnreadableError

W = f'xmlns="{SCHEMAS}/wordprocessingml/2006/main" xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"'
W += f' xmlns:m="{SCHEMAS}/officeDocument/2006/math" xmlns:r="{RELATIONSHIPS}"'
P = f'xmlns="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main" xmlns:r="{RELATIONSHIPS}"'
ODF = " ".join(
    f'xmlns:{name.removesuffix("ing")}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "text", "table", "drawing", "style", "presentation")
)


def read(data, name="file", pages=100, nbytes=10**7):
    reader = resolve_name(f"triptych.media.documents.{TASKS[sniffing.as_document(data, name).format]}")
    return reader(data, Bounds(pages, nbytes, 10))


def run(text, look=""):
    return f"<r><rPr>{look}</rPr><t>{text}</t></r>"


def item(text, number, level=0):
    return f'<p><pPr><numPr><ilvl w:val="{level}"/><numId w:val="{number}"/></numPr></pPr>{run(text)}</p>'


def field(inside="", result=""):
    begin, part, end = (f'<r><fldChar w:fldCharType="{kind}">%s</fldChar></r>' for kind in ("begin", "separate", "end"))
    return begin % inside + "<r><instrText>CODE</instrText></r>" + part % "" + result + end % ""


def word(body, chunk="<p>Chunk <b>text</b>"):
    def level(at, kind, label):
        return f'<lvl w:ilvl="{at}"><start w:val="1"/><numFmt w:val="{kind}"/><lvlText w:val="{label}"/></lvl>'

    lists = [level(0, "decimal", "%1.") + level(1, "lowerRoman", "%2."), level(0, "decimal", "Article %1")]
    numbering = "".join(
        f'<abstractNum w:abstractNumId="{at}">{each}</abstractNum>'
        f'<num w:numId="{at}"><abstractNumId w:val="{at}"/></num>'
        for at, each in enumerate(lists, 1)
    )
    styles = '<style w:styleId="H"><name w:val="heading 1"/><pPr><numPr><numId w:val="2"/></numPr></pPr></style>'
    styles += '<style w:styleId="A"><rPr><vanish/></rPr></style><style w:styleId="B"><basedOn w:val="A"/></style>'
    kinds = ("numbering", "styles", "footnotes", "header")
    return packed(
        {
            "_rels/.rels": links(("officeDocument", "word/document.xml")),
            "word/document.xml": f"<document {W}><body>{body}</body></document>",
            "word/_rels/document.xml.rels": links(
                ("aFChunk", "chunk.html"), *((each, f"{each}.xml") for each in kinds)
            ),
            "word/numbering.xml": f"<numbering {W}>{numbering}</numbering>",
            "word/styles.xml": f"<styles {W}>{styles}</styles>",
            "word/footnotes.xml": f'<footnotes {W}><footnote w:id="7"><p>{run("Net.")}</p></footnote></footnotes>',
            "word/header.xml": f"<hdr {W}><p>{run('Draft 3')}</p></hdr>",
            "word/chunk.html": chunk,
        }
    )


def cell(text):
    return f"<tc><p>{run(text)}</p></tc>"


FRACTION = "<m:oMath><m:f><m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>b</m:t></m:r></m:den></m:f></m:oMath>"
CHOICE = '<ffData><ddList><result w:val="1"/><listEntry w:val="Red"/><listEntry w:val="Blue"/></ddList></ffData>'
UP = '<vertAlign w:val="superscript"/>'


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (
            item("a", 1) + item("b", 1) + f"<p>{run('So')}</p>" + item("c", 1) + item("d", 1, 1),
            "1. a\n2. b\n\nSo\n\n3. c\n  i. d",
        ),
        (f'<p><pPr><pStyle w:val="H"/></pPr>{run("Terms")}</p>' * 2, "# Article 1 Terms\n\n# Article 2 Terms"),
        (f"<p>{FRACTION}</p>", r"$\frac{a}{b}$"),
        (f'<p><fldSimple w:instr="AUTHOR">{run("Ann, ")}</fldSimple>{field(result=run("Bo"))}</p>', "Ann, Bo"),
        (
            f"<p>{field('<ffData><checkBox><checked/></checkBox></ffData>')}{field('<ffData><checkBox/></ffData>')}</p>",
            "[x][ ]",
        ),
        (f'<p>{field(CHOICE)}<r><sym w:font="Wingdings" w:char="F0FE"/></r></p>', "Blue☑"),
        (f"<p><sdt><sdtPr><showingPlcHdr/></sdtPr><sdtContent>{run('Click here')}</sdtContent></sdt></p>", "[blank]"),
        (f"<p><r><ruby><rt>{run('やま')}</rt><rubyBase>{run('山')}</rubyBase></ruby></r></p>", "山(やま)"),
        ('<altChunk r:id="r0"/>', "Chunk **text**"),
        (
            f'<tbl><tr>{cell("A")}{cell("B")}</tr><tr><trPr><gridBefore w:val="1"/></trPr>{cell("b")}</tr></tbl>',
            "| A | B |\n| --- | --- |\n|  | b |",
        ),
        (f"<p>{run('10')}{run('1', UP)}{run('2', UP)}{run(' AB')}<r><noBreakHyphen/></r>{run('7')}</p>", "10^12 AB-7"),
        (f'<p>{run("$40")}<r><footnoteReference w:id="7"/></r></p>', "$40[^1]\n\n[^1]: Net."),
        (f"<p><del><r><delText>9</delText></r></del><ins>{run('1')}</ins>{run('5', '<strike/>')}</p>", "1~~5~~"),
        (f'<p>{run("Body")}</p><sectPr><headerReference r:id="r4"/></sectPr>', "Draft 3\n\nBody"),
    ],
    ids=lambda value: value[:16],
)
def test_word_is_read_as_it_is_shown(body, text):
    assert read(word(body)).pages == [text]


def test_what_word_hides_or_embeds_is_left_out_and_named():
    hidden = (
        run("99", "<vanish/>") + run("98", '<rStyle w:val="B"/>') + run("12", '<rStyle w:val="B"/><vanish w:val="0"/>')
    )
    found = read(word(f'<p>{hidden}</p><p><r><br w:type="page"/><object/><pict><imagedata/></pict></r></p>'))
    assert found.pages == ["12", ""]
    assert found.unread == ["hidden text (page 1)", "1 embedded object (page 2)", "1 picture (page 2)"]
    assert read(word('<altChunk r:id="r0"/>', word(f"<p>{run('Inner')}</p>"))).pages == ["Inner"]


def test_no_file_that_a_document_names_is_opened(tmp_path):
    (secret := tmp_path / "secret.css").write_text("p { display: none }")
    html = f'<link rel="stylesheet" href="{secret.as_uri()}"><style>i {{ display: none }}</style><p>Shown'
    assert read(html.encode(), "a.html").pages == ["Shown"]
    content = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret.as_uri()}">]>' + odf_content(
        "text", "<text:p>Shown &e;</text:p>"
    )
    assert "display" not in read(packed({"mimetype": "", "content.xml": content})).pages[0]


def test_a_workbooks_cells_are_read_as_shown_and_what_is_hidden_is_named():
    rows = [
        ["Item", "Day", "Share", "Price", "Code", "Twice", "Cost"],
        [
            "Tea",
            (45352, "d mmm yyyy"),
            (0.256, "0.0%"),
            (1234.5, '"$"#,##0.00'),
            (501, "00000"),
            "<f>D2*2</f><v>2469</v>",
            9,
        ],
        ("Filtered out", 1),
        ["", 0.1 + 0.2, "", "", "", "<f>D4*2</f>"],
    ]
    data = workbook(
        {"Empty": [], "Sales": rows, "Private": [["Secret"]]},
        hidden=["Private"],
        before='<cols><col min="7" max="7" hidden="1"/></cols>',
    )
    found = read(data)
    assert (found.unit, found.names, found.pages[0]) == ("sheet", ["Empty", "Sales"], "")
    assert found.pages[1].split("\n")[2:] == [
        "| Tea | 2024-03-01 | 25.6% | $1,234.50 | 00501 | 2469 |",
        "|  | 0.3 |  |  |  |  |",
    ]
    assert [each.partition(" (")[0] for each in found.unread] == [
        "the hidden sheet Private",
        "1 formula with no saved result",
        "1 hidden row",
        "1 hidden column",
    ]


def shape(text, role="body", look=""):
    words = f"<txBody><a:p><a:r><a:rPr {look}/><a:t>{text}</a:t></a:r></a:p></txBody>"
    return f'<sp><nvSpPr><nvPr><ph type="{role}"/></nvPr></nvSpPr>{words}</sp>'


def test_slides_keep_their_order_their_numbers_and_their_notes():
    def slide(shapes, options="", tag="sld"):
        return f"<{tag} {P} {options}><cSld><spTree>{shapes}</spTree></cSld></{tag}>"

    order = "".join(f'<sldId id="{256 + at}" r:id="r{at}"/>' for at in (2, 1, 0))
    data = packed(
        {
            "_rels/.rels": links(("officeDocument", "ppt/presentation.xml")),
            "ppt/presentation.xml": f"<presentation {P}><sldIdLst>{order}</sldIdLst></presentation>",
            "ppt/_rels/presentation.xml.rels": links(*(("slide", f"{name}.xml") for name in "abc")),
            "ppt/a.xml": slide(shape("2", look='baseline="30000"') + "<pic/>"),
            "ppt/b.xml": slide(shape("Secret"), 'show="0"'),
            "ppt/c.xml": slide(shape("First") + shape("Plan", "title")),
            "ppt/_rels/c.xml.rels": links(("notesSlide", "notes.xml")),
            "ppt/notes.xml": slide(shape("Smile."), tag="notes"),
            "ppt/embeddings/chart.xlsx": workbook({"A": [[1]]}),
        }
    )
    found = read(data)
    assert (found.unit, found.pages) == ("slide", ["## Plan\n\nFirst\n\nSpeaker's notes:\n\nSmile.", "", "^2"])
    assert found.unread == ["1 hidden slide (slide 2)", "1 picture (slide 3)"]
    with pytest.raises(OversizedError, match="3 slides; the limit is 2"):
        read(data, pages=2)


def odf_content(kind, body):
    looks = {"up": 'style:text-position="super 58%"', "off": 'text:display="none"', "shut": 'table:display="false"'}
    looks["skip"] = 'presentation:visibility="hidden"'
    styles = "".join(
        f'<style:style style:name="{name}"><style:x {look}/></style:style>' for name, look in looks.items()
    )
    inside = f"<office:automatic-styles>{styles}</office:automatic-styles>"
    inside += f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return f"<office:document-content {ODF}>{inside}</office:document-content>"


def odf(kind, body, **others):
    return packed(
        {"mimetype": f"application/vnd.oasis.opendocument.{kind}", "content.xml": odf_content(kind, body), **others}
    )


def test_opendocument_text_slides_and_sheets():
    spans = '<text:span text:style-name="off">99</text:span>10<text:span text:style-name="up">6</text:span>'
    found = read(
        odf("text", f'<text:h text:outline-level="1">Cells</text:h><text:p>{spans}<text:soft-page-break/>On</text:p>')
    )
    assert (found.pages, found.unread) == (["# Cells\n\n10^6", "On"], ["hidden text (page 1)"])

    frame = "<draw:frame><draw:text-box><text:p>%s</text:p></draw:text-box></draw:frame>"
    slides = f'<draw:page draw:style-name="skip">{frame % "No"}</draw:page>'
    slides += f"<draw:page>{frame % 'Yes'}<presentation:notes>{frame % 'Smile.'}</presentation:notes></draw:page>"
    found = read(odf("presentation", slides))
    assert (found.pages, found.unread) == (["", "Yes\n\nSpeaker's notes:\n\nSmile."], ["1 hidden slide (slide 1)"])

    two = "".join(f"<table:table-cell><text:p>{text}</text:p></table:table-cell>" for text in ("25%", "b"))
    rows = '<table:table-column/><table:table-column table:visibility="collapse"/>'
    rows += (
        f'<table:table-row table:visibility="filter">{two}</table:table-row><table:table-row>{two}</table:table-row>'
    )
    sheets = f'<table:table table:name="A" table:style-name="shut">{rows}</table:table>'
    found = read(odf("spreadsheet", f'{sheets}<table:table table:name="B">{rows}</table:table>'))
    assert (found.names, found.pages) == (["B"], ["| 25% |\n| --- |"])
    assert found.unread == ["the hidden sheet A", "1 hidden row (sheet B)", "1 hidden column (sheet B)"]


def epub(**others):
    items = '<item id="a" href="a%20b.xhtml"/><item id="b" href="b.xhtml"/>'
    return packed(
        {
            "META-INF/container.xml": '<container><rootfile full-path="book/index.opf"/></container>',
            "book/index.opf": f'<package>{items}<spine><itemref idref="b"/><itemref idref="a"/></spine></package>',
            "book/a b.xhtml": '<html><head><title/><link href="s.css"/></head><body><p>Two<i>no</i></p></body></html>',
            "book/b.xhtml": '<html><head><title>Book</title></head><body><h1>One</h1><img src="a.png"/></body></html>',
            "book/s.css": "i { display: none }",
            **others,
        }
    )


def test_an_epubs_chapters_come_in_reading_order():
    found = read(epub())
    assert (found.pages, found.paged, found.unread) == (["# One", "Two"], False, ["1 picture", "hidden text"])


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (epub(**{"META-INF/encryption.xml": '<e><CipherReference URI="book/b.xhtml"/></e>'}), "encrypted"),
        (odf("text", "", **{"META-INF/manifest.xml": "<m><encryption-data/></m>"}), "encrypted"),
        (epub(**{"book/b.xhtml": " " * 20_000}), "unpacks to over"),
        (workbook({"A": [["x" * 20_000]]}), "unpacks to over"),
        (word('<altChunk r:id="r0"/>', " " * 20_000), "unpacks to over"),
    ],
    ids=range(5),
)
def test_locked_and_oversized_files_are_refused(data, told):
    with pytest.raises(UnreadableError, match=told):
        read(data, nbytes=10_000)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<span hidden>99</span><b style="DISPLAY: none">98</b>12', "12"),
        ("<style>.a { display: none } #b.a { display: inline }</style><u class=a>99</u><u class=a id=b>12</u>", "12"),
        ("<style>p { display: none } @media (min-width: 9em) { p { display: block } }</style><p>12", "12"),
        ("<style>@media print { p { display: none } } body { opacity: 0 }</style><p>12", "12"),
        ("3<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> cups", "3 1/2 cups"),
        (
            "<math><msqrt><msup><mi>x</mi><mrow><mi>n</mi><mo>+</mo><mn>1</mn></mrow></msup></msqrt></math>",
            "sqrt(x^(n+1))",
        ),
        ("<style>p { opacity: 0; transition: 1s } div, u { opacity: 0 }</style><div><p>12<u>99</u></div>", "12"),
        (
            "<table><tr><th>A<th>B<tr><td>1<td><table><tr><td>x<td>y<tr><td>2<td>3</table></table>",
            "| A | B |\n| --- | --- |\n| 1 | x, y; 2, 3; |",
        ),
        ("<span hidden><math><mi>x</mi></math></span><img aria-hidden=true>", "x"),
        ("Name <input value=Ann> Spouse <input> Key<input type=hidden value=9>", "Name Ann Spouse [blank] Key"),
        ("<input type=checkbox checked>Tea, <select><option>Red<option selected>Blue</select>", "[x] Tea, Blue"),
        ("<ruby>山<rp>(</rp><rt>やま</rt><rp>)</rp></ruby> 101<sub>2</sub>", "山(やま) 101_2"),
    ],
    ids=lambda value: value[:16],
)
def test_html_is_read_as_a_browser_shows_it(html, text):
    assert read(html.encode(), "a.html").pages == [text]


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("", "cp1252"), ("iso-8859-1", "cp1252"), ("utf-8", "cp1252"), ("cp1252", "utf-8"), ("", "utf-16")],
)
def test_html_is_decoded_whatever_it_declares(declared, encoding):
    text = "Café costs £5, or €6."
    assert read(f'<meta charset="{declared}"><p>{text}'.encode(encoding), "a.html").pages == [text]
