"""An answer as HTML, which the browser keeps beside its text."""

from html import escape

from triptych.rendering import markdown


def rendered(text: str, reasoning: str) -> dict[str, str]:
    if not reasoning and text.lstrip().startswith("<think>"):  # from a file, or a server that does not split it off
        reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
    is_json = text.startswith(('{"', '[{"'))
    return {
        "html": f'<pre class="json"><code>{escape(text)}</code></pre>' if is_json else markdown.to_html(text),
        "reasoning_html": markdown.to_html(reasoning),
    }
