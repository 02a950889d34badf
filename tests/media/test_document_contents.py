import io
import re
import zipfile
import zlib

import pytest

from tests.support.documents import pdf, scan_of, word
from tests.support.files import encoded, plain, silence
from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media import sniffing
from triptych.media.documents import contents
from triptych.settings import Limits


def read(data, name="file", check=lambda: None, **limits):
    return contents.read_document(sniffing.as_document(data, name), Limits(**limits), check)


def repacked(data, change):
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as given, zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as changed:
        for name in given.namelist():
            changed.writestr(name, change(given.read(name)) if name == "word/document.xml" else given.read(name))
    return output.getvalue()


def raw_pdf(catalog=b"", page=b"", *objects):
    listed = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % catalog,
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 300]%s>>" % page,
        *objects,
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % (at, each) for at, each in enumerate(listed, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>"


def test_a_pdf_has_pages_of_text_blank_ones_and_scans():
    found = read(pdf(["Caf\xe9 one", "", scan_of("Three")]))
    assert (found.pages, found.paged, found.scans) == (["Caf\xe9 one", "", ""], True, [2])
    assert read(pdf(["Only printing is restricted"], password="")).pages == ["Only printing is restricted"]


def test_what_was_filled_into_a_form_is_read():
    font = b"/DR<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    field = b"<</Type/Annot/Subtype/Widget/FT/Tx/T(name)/V(Ada Lovelace)/F 4/Rect[10 10 200 40]/DA(/F 12 Tf 0 g)>>"
    assert read(raw_pdf(b"/AcroForm<</Fields[4 0 R]%s>>" % font, b"/Annots[4 0 R]", field)).pages == [
        "name: Ada Lovelace"
    ]


def test_word_keeps_its_tables_and_its_pages():
    data = word(["One_a * b", "Two"], table=[("Item", "Price"), ("Tea", "3")])
    assert read(data).pages == ["One_a * b", "Two\n\n| Item | Price |\n| --- | --- |\n| Tea | 3 |"]
    mark = b"<w:lastRenderedPageBreak/>"
    as_word_saves = repacked(
        data, lambda xml: xml.replace(b"<w:t>T", mark + b"<w:t>T").replace(b"<w:t>3", mark + b"<w:t>3")
    )
    assert read(as_word_saves).pages == [
        "One_a * b",
        "Two\n\n| Item | Price |\n| --- | --- |",
        "| Item | Price |\n| --- | --- |\n| Tea | 3 |",
    ]
    assert not read(word(["Too long to be one page. " * 400, "Two"])).paged


def test_a_page_that_ends_in_a_merged_cell_ends_once():
    def merged(xml):
        start, rest = xml.split(b"<w:t>Two", 1)
        start = b'<w:vMerge w:val="restart"/></w:tcPr>'.join(start.rsplit(b"</w:tcPr>", 1))
        rest = re.sub(rb"(<w:tr>.*?)</w:tcPr>", rb"\1<w:vMerge/></w:tcPr>", rest)
        return start + b"<w:lastRenderedPageBreak/><w:t>Two" + rest

    pages = read(repacked(word(["One"], table=[("Two", "a"), ("", "b"), ("", "c")]), merged)).pages
    assert (len(pages), pages[1].count("Two")) == (2, 3)


def test_html_loses_its_markup_and_keeps_its_own_encoding():
    page = '<!DOCTYPE html><meta charset="windows-1252"><style>p{}</style><script>x()</script><h1>Café</h1><p>a &lt; b'
    assert read(page.encode("cp1252")).pages == ["# Café\n\na < b"]
    assert read(b"<p>open " * 3000, "deep.html").pages[0].count("open") == 3000


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("5 x 10<sup>6</sup> H<sub>2</sub>O, 2<sup>n+1</sup>, 4<sup>th</sup>", "5 x 10^6 H2O, 2^(n+1), 4th"),
        ("<nav>Home</nav><main>Body</main><footer>Foot</footer>", "Home\n\nBody\n\nFoot"),
        ("<ul><li>a<li>b</ul>", "* a\n* b"),
        ("<table><tr><th>A<th>B<tr><td>1|2<td>3</table>", "| A | B |\n| --- | --- |\n| 1\\|2 | 3 |"),
        (
            "<table><tr><td rowspan=2>N<td>Q1<td rowspan=9>x<tr><td>Q2<tr><td colspan=2>All</table>",
            "| N | Q1 | x |\n| --- | --- | --- |\n| N | Q2 | x |\n| All | All | x |",
        ),
        (
            "<table><tr><td>a<td>b<td rowspan=2>c<!-- | --><tr><td>1</table>",
            "| a | b | c |\n| --- | --- | --- |\n| 1 |  | c |",
        ),
        ("<table><tr><form><td>a</td><td>b</td></form></tr></table>", "| a | b |\n| --- | --- |"),
        ("10 m<sup>2 </sup>each<sup>\xae</sup>", "10 m^2 each\xae"),
        ("<html><body>In</body></html><p>After", "In\n\nAfter"),
        ("<div>" * 3000 + "Deep" + "</div>" * 3000 + "End", "Deep\n\nEnd"),
        ("Caf\xe9 \u65e5\u672c", "Caf\xe9 \u65e5\u672c"),
    ],
    ids=lambda value: value[:20],
)
def test_html_keeps_its_meaning(html, text):
    assert read(f"<!doctype html>{html}".encode(), "a.html").pages == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(encoding, end):
    assert read(f"BM Café{end}%PDF-1.4{end}".encode(encoding), "a.py").pages == ["BM Café\n%PDF-1.4"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café", "cp1252"),
        ("The price is £5.", "cp1252"),
        ("Olá, não há problema. A informação está disponível amanhã.", "cp1252"),
        ("A long plain line of text.\n" * 400 + "It ends \u2014 here.", "utf-8"),
        ("§§¶¶©®±±÷", "utf-8"),
        ("# coding: latin-1\né", "utf-8"),
    ],
)
def test_windows_1252_is_read_and_unicode_is_never_taken_for_it(text, encoding):
    assert read(text.encode(encoding), "a.txt").pages == [text]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Привет, как дела?", "cp1251"), ("これは日本語のテキストです。", "cp932")]
)
def test_other_scripts_code_pages_are_not_taken_for_text(text, encoding):
    assert sniffing.as_document(text.encode(encoding), "a.txt") is None


@pytest.mark.parametrize(
    ("make", "name", "told"),
    [
        (lambda: pdf(["x"], password="secret"), "a.pdf", "a.pdf is encrypted"),
        (lambda: sniffing.OFFICE_CONTAINER + "EncryptedPackage".encode("utf-16-le"), "a.docx", "encrypted"),
        (lambda: sniffing.OFFICE_CONTAINER, "a.doc", "older Office format"),
        (lambda: pdf(["x"])[:300], "a.pdf", "a.pdf is damaged"),
        (lambda: word(["x"])[:5000], "a.docx", "cut short"),
        (lambda: repacked(word(["x"]), lambda xml: xml[:900]), "a.docx", "a.docx is damaged"),
        (lambda: b"404 Not Found", "a.pdf", "failed download"),
        (lambda: b"<table><tr>" + b"<td rowspan=9999 colspan=99>a" * 99 + b"<tr>" * 99, "a.html", "cover over 500,000"),
        (lambda: b"", "a.txt", "empty"),
        (lambda: pdf([""]), "a.pdf", "no text"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(make, name, told):
    with pytest.raises(InvalidRequestError, match=told):
        read(make(), name)


def test_limits_on_pages_scans_and_unpacked_size(monkeypatch):
    with pytest.raises(TooLargeError, match="3 pages; the limit is 2"):
        read(pdf("abc"), max_pages=2)
    with pytest.raises(TooLargeError, match="2 scanned pages; the limit is 1"):
        read(pdf([scan_of("a"), scan_of("b")]), max_images=1)
    with pytest.raises(TooLargeError, match="unpacks to over the limit of 32 MB"):
        read(repacked(word(["x"]), lambda xml: xml + b" " * 40_000_000))
    merged = b"<table><tr><td rowspan=200>" + b"a" * 99 + b"<td>b" + b"<tr><td>b" * 199
    with pytest.raises(TooLargeError, match=r"unpacks to over the limit of 0\.01 MB"):
        read(merged, "a.html", max_document_mb=0.01)
    with pytest.raises(TooLargeError, match="1 MB of text"):
        read(b"a" * 1_000_001, max_document_mb=1)
    monkeypatch.setattr(contents, "MOST_MEMORY", 200_000_000)
    packed = zlib.compress(b" " * 300_000_000, 1)
    bomb = raw_pdf(
        b"", b"/Contents 4 0 R", b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(packed), packed)
    )
    with pytest.raises(TooLargeError, match="200 MB of memory"):
        read(bomb)


def test_reading_ends_when_it_is_no_longer_wanted_or_takes_too_long(monkeypatch):
    slow = b"<p>a</p>" * 2_000_000

    def cancelled():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        read(slow, "a.html", cancelled)
    monkeypatch.setattr(contents, "LONGEST_SECONDS", 0.3)
    with pytest.raises(TooLargeError, match="seconds to read"):
        read(slow, "a.html")


def test_other_files_are_known_by_their_content():
    for data, medium in [
        (plain("red"), "picture"),
        (encoded(silence(1), "mp3", "libmp3lame"), "recording"),
        (encoded(silence(1), "mp4", "aac", video=True), "video"),
        (("Café au lait. " * 200).encode() + b"\xc3", None),
    ]:
        assert (sniffing.as_document(data, "a.txt"), sniffing.medium_of(data)) == (None, medium)
