"""A web page as a browser shows it. Nothing that it names is fetched, and no script is run."""

import re
from contextlib import suppress
from typing import Any

import css_inline
from bs4 import BeautifulSoup, UnicodeDammit
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from triptych.media.documents import markup
from triptych.media.documents.mathml import as_formula
from triptych.media.documents.reading import Bounds, Contents
from triptych.media.local_files import as_text

# Those that markdownify would run together with their neighbours.
BLOCKS = ["address", "aside", "details", "fieldset", "figure", "footer", "form", "header", "legend", "main", "nav"]
BLOCKS += ["summary", "title"]
UNREAD = {"img": "picture", "canvas": "picture", "audio": "recording", "video": "video"}
UNREAD |= dict.fromkeys(["iframe", "embed", "object"], "embedded object")
NEVER_SHOWN = ["script", "style", "template", "datalist", "rp", "desc", "defs"]
MEDIA_RULE = re.compile(r"@media([^{;]*)\{((?:[^{}]*+\{[^{}]*+\})*+)\s*\}")
ON_A_WIDE_SCREEN = re.compile(r"(?:\s|only|screen|all|and|\(\s*min-width[^)]*\))+")
HIDING = {"display": "none", "visibility": "hidden|collapse", "opacity": r"0(\.0*)?", "mso-hide": "all"}
SMALLEST_PICTURE = 32  # pixels; smaller ones are icons, spacers and trackers


def read_html(data: bytes, bounds: Bounds) -> Contents:
    bounds.check_size(len(data))
    return markup.finished([as_markdown(decoded(data))])


def decoded(data: bytes) -> str:
    """What a page declares counts only if it is not Unicode, since editors save as UTF-8 and leave the old line."""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    with suppress(UnicodeDecodeError):
        if "\x1b" not in (text := data.decode("utf-8-sig")) and "\0" not in text:
            return text
    if re.fullmatch(r"utf.*|iso-8859-1|latin-?1|(us-)?ascii", declared):
        with suppress(UnicodeDecodeError):
            return as_text(data)
    return UnicodeDammit(data, is_html=True).unicode_markup or ""


def as_markdown(html: str, stylesheet: str = "") -> str:
    page = BeautifulSoup(html, "lxml")
    if css := stylesheet + "".join(tag.get_text() for tag in page.find_all("style") if _is_for_screens(tag)):
        page = _styled(page, css)
    for tag in page.find_all(NEVER_SHOWN):
        tag.extract()
    _drop_hidden(page)
    for tag in page.find_all(re.compile(r"^(\w+:)?math$")):
        tag.replace_with(as_formula(tag))
    for tag in page.find_all(["input", "select", "textarea"]):
        before, after = str(tag.previous_sibling or " ")[-1], str(tag.next_sibling or " ")[0]
        tag.replace_with(" " * (not before.isspace()) + _filled_in(tag) + " " * (not after.isspace()))
    for tag in page.find_all(UNREAD):
        tag.insert_before(_in_place_of(tag))
        tag.unwrap() if tag.name == "embed" else tag.extract()  # lxml takes what follows an embed to be inside it
    for tag in page.find_all(BLOCKS):
        if tag.parent and tag.parent.name in ("table", "tbody", "tr"):
            tag.unwrap()
        else:
            tag.name = "div"
    for tag in page.find_all(style=re.compile("vertical-align")):
        tag.name = {"super": "sup", "sub": "sub"}.get(_style(tag).get("vertical-align", ""), tag.name)
    plainly: dict[str, Any] = {"escape_asterisks": False, "escape_underscores": False}
    return _Converter(heading_style="ATX", strip=["a"], **plainly).convert_soup(page).strip()


class _Converter(MarkdownConverter):
    def convert_sup(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        return markup.raised(text)

    def convert_sub(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        return markup.lowered(text)

    def convert_rt(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        return f"({text})"

    def convert_td(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        """Its table places it."""
        tag.cell_text = text.strip()
        return "" if tag.parent.name == "tr" and "table" in parent_tags else f" {text} "

    convert_th = convert_td

    def convert_tr(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, tag: Any, text: str, parent_tags: set[str]) -> str:
        """`text` is what lies outside the cells, such as a caption."""
        rows = [row for row in tag.find_all("tr") if row.find_parent("table") is tag]
        cells, taken_until = [], dict[int, int]()
        for index, row in enumerate(rows):
            column = 0
            for cell in row.find_all(["td", "th"], recursive=False):
                while taken_until.get(column, 0) > index:
                    column += 1
                tall, wide = min(_span(cell, "rowspan"), len(rows) - index), _span(cell, "colspan")
                cells.append(markup.Cell(cell.cell_text, index, column, tall, wide))
                taken_until |= dict.fromkeys(range(column, column + wide), index + tall)
                column += wide
        if len(cells) == 1 or (
            tag.find("table") and not any(row.find("th", recursive=False) for row in rows)
        ):  # it only lays out the page
            return "\n\n".join(["", text, *(cell.text for cell in cells), ""])
        return f"\n\n{text}\n\n{markup.table(markup.grid(cells))}\n\n"


def _styled(page: BeautifulSoup, css: str) -> BeautifulSoup:
    """With the rules that apply to each element in its own `style`."""
    if not re.search("|".join([*HIDING, "vertical-align"]), css):
        return page
    css = MEDIA_RULE.sub(lambda rule: rule[2] if ON_A_WIDE_SCREEN.fullmatch(rule[1]) else "", css)
    for tag in page.find_all(["style", "link"]):
        tag.extract()
    with suppress(css_inline.InlineError):  # a browser too shows a page whose styles are broken
        return BeautifulSoup(css_inline.inline(str(page), extra_css=css, link_tags="remove"), "lxml")
    return page


def _is_for_screens(tag: Any) -> bool:
    return any(ON_A_WIDE_SCREEN.fullmatch(each) for each in (tag.get("media") or "all").split(","))


def _style(tag: Any) -> dict[str, str]:
    return dict(re.findall(r"([\w-]+)\s*:\s*([^;!\s]+)", tag.get("style", "").lower()))


def _drop_hidden(page: BeautifulSoup) -> None:
    # Formulas are often drawn for the eye, beside a hidden copy in MathML. That copy is the one to read.
    for tag in page.select("[aria-hidden=true]"):
        if any(each and each.find("math") for each in (tag.find_previous_sibling(), tag.find_next_sibling())):
            tag.extract()
    for tag in page.find_all(_is_hidden):
        words, formula = tag.get_text().strip(), tag.find("math")
        if tag.parent and not (formula and formula.get_text().strip() == words):
            tag.insert_before(markup.unread("hidden text") if words else "")
            tag.extract()


def _is_hidden(tag: Any) -> bool:
    if tag.name in ("html", "body"):  # which only wait for a script
        return False
    style = _style(tag) if tag.has_attr("style") else {}
    if any(name.startswith(("transition", "animation")) for name in style):  # it waits to be faded in
        style.pop("visibility", None)
        style.pop("opacity", None)
    elif "opacity" in style and tag.find():  # as does a whole section, by a script
        del style["opacity"]
    return (
        tag.get("hidden", "until-found") != "until-found"
        or (tag.name == "dialog" and not tag.has_attr("open"))
        or any(re.fullmatch(value, style[name]) for name, value in HIDING.items() if name in style)
        or (bool(re.fullmatch(r"0[a-z]*", style.get("font-size", ""))) and not tag.find())
    )


def _filled_in(tag: Any) -> str:
    kind = tag.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return markup.TICKED if tag.has_attr("checked") else markup.UNTICKED
    if kind in ("hidden", "password", "image", "file"):
        return ""
    if tag.name == "select":
        options = tag.find_all("option")
        chosen = [each for each in options if each.has_attr("selected")] or options[: not tag.has_attr("multiple")]
        return ", ".join(each.get_text().strip() for each in chosen) or markup.BLANK
    return (tag.get_text() if tag.name == "textarea" else tag.get("value", "")).strip() or markup.BLANK


def _in_place_of(tag: Any) -> str:
    sides = [int(side) for side in (tag.get("width", ""), tag.get("height", "")) if re.fullmatch(r"\d{1,6}", side)]
    is_ornament = tag.get("aria-hidden") == "true"
    return "" if is_ornament or min(sides, default=99) < SMALLEST_PICTURE else markup.unread(UNREAD[tag.name])


def _span(cell: Any, name: str) -> int:
    return int(given) if re.fullmatch("[1-9][0-9]{0,3}", given := cell.get(name, "")) else 1
