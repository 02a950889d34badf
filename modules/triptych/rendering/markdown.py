"""Markdown, code and LaTeX to HTML. HTML in the text stays text, and an image becomes a link: nothing is fetched."""

import functools
from html import escape, unescape
from typing import Any
from xml.etree import ElementTree

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

LONGEST_PARSED = 100_000  # characters, of which the parser may read as few as 50,000 a second
LONGEST_FORMULA = 2000
LONGEST_HIGHLIGHTED = 20_000
# LaTeX can name links, styles and images; only the attributes of layout are kept.
MATH_ATTRIBUTES = {
    *("display", "displaystyle", "mathvariant", "stretchy", "fence", "form", "accent", "linethickness"),
    *("columnalign", "movablelimits", "scriptlevel", "notation"),
}


def to_html(text: str) -> str:
    if len(text) > LONGEST_PARSED:
        return f'<p style="white-space:pre-wrap">{escape(text)}</p>'
    return _parser.render(text)


def _code(code: str, language: str, _attributes: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True)) if len(code) < LONGEST_HIGHLIGHTED else ""


@functools.lru_cache(1024)
def _formula(latex: str, display: str) -> str:
    try:
        if len(latex) > LONGEST_FORMULA or "command" in latex or "\\def" in latex:  # macros can expand without end
            raise ValueError
        root = convert_to_element(latex, display=display)
    except Exception:
        return f"<code>{escape(latex)}</code>"
    for element in root.iter():
        element.attrib = {name: value for name, value in element.attrib.items() if name in MATH_ATTRIBUTES}
        element.tag = element.tag if element.tag.startswith("m") and element.tag != "mglyph" else "mrow"
        element.text = unescape(element.text or "")  # the converter writes entities as text
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)


def _math(_renderer: Any, tokens: Any, index: int, *_: Any) -> str:
    return _formula(tokens[index].content.strip(), "inline" if tokens[index].type == "math_inline" else "block")


def _link(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> str:
    tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer nofollow"}
    return renderer.renderToken(tokens, index, options, env)


def _build_parser() -> MarkdownIt:
    parser = MarkdownIt("js-default", {"breaks": True, "highlight": _code, "maxNesting": 20}).disable("image")
    parser.validateLink = lambda url: url.lower().startswith(("https://", "http://", "mailto:"))  # type: ignore[method-assign]
    # Without these two options, "$5 and $10" would be a formula.
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False, double_inline=True)
    parser.use(texmath_plugin, delimiters="brackets")
    for kind in ("math_inline", "math_inline_double", "math_block", "math_block_eqno"):
        parser.add_render_rule(kind, _math)
    parser.add_render_rule("link_open", _link)
    return parser


_parser = _build_parser()
