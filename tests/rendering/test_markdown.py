from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from triptych.rendering.markdown import to_html

PIECES = [
    *(
        "<script>",
        "</script>",
        "<img src=x onerror=f()>",
        "<form>",
        "![a](https://pictures.test/a.png)",
        "[a](javascript:f())",
    ),
    *(
        "$",
        "$$",
        "\\(",
        "\\)",
        "\\text{",
        "}",
        "\\href{javascript:f()}{a}",
        "\\style{background:url(x)}{a}",
        "\\includegraphics{x}",
    ),
    *("```", "html", '"onclick="', "\n", "`", "&lt;", "|"),
]


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_code_formulas_and_prices():
    html = to_html(
        "It is $5 or $10. <hello there> $x^2$ and \\(y\\)\n\n$$\\frac{a}{b}$$\n\n```python\nif a < b: pass\n```"
    )
    assert "It is $5 or $10. &lt;hello there&gt;" in html
    assert (html.count("<math"), "<mfrac>" in html, '<span class="k">if</span>' in html) == (3, True, True)


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_no_text_makes_an_element_that_acts_or_fetches(text):
    for tag, attributes in elements(to_html(text)):
        assert tag not in ("script", "img", "form", "style", "iframe", "mglyph")
        assert not any(name.startswith("on") or name == "src" for name in attributes)
        assert attributes.get("href", "https://").startswith("https://")
        assert "url" not in attributes.get("style", "")
