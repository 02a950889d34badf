"""The whole page."""

from collections.abc import Callable
from html import escape
from typing import Any

import gradio as gr
from pygments.formatters import HtmlFormatter

from triptych.generation import Generation
from triptych.ui import audio_tab, chat_tab, endpoints, gradio_private, image_tab
from triptych.ui.live_request import PRIVATE
from triptych.ui.uploads import STATIC, Files


def build_page(generation: Generation, files: Files) -> gr.Blocks:
    settings = generation.settings
    tabs: dict[str, tuple[str, Callable[[], None]]] = {
        "chat": ("Chat", lambda: chat_tab.build(generation)),
        "image": ("Image + text", lambda: image_tab.build(generation)),
        "audio": ("Audio", lambda: audio_tab.build(generation, files)),
    }
    gr.set_static_paths([STATIC])  # the examples, which would otherwise be copied to Gradio's folder for good
    with gr.Blocks(title=settings.title, analytics_enabled=False) as page:
        with gr.Row(elem_id="masthead"):
            gr.Markdown(f"# {escape(settings.title)}\n\n{settings.description}")
            status = gr.Textbox(
                label="Model status",
                show_label=False,
                container=False,
                interactive=False,
                placeholder=" ",
                elem_id="status",
            )
        with gr.Tabs():
            for name in dict.fromkeys(settings.tabs):
                label, build_tab = tabs[name]
                with gr.Tab(label):
                    build_tab()
        endpoints.build(generation, files)

        async def report() -> tuple[str, Any]:
            """The warm-up's progress, until it is over."""
            model = generation.status(generation.catalog.roles["chat_model"])
            busy = model.state in ("downloading", "loading")
            text = f"{model.state.capitalize()} {model.id} {model.detail}" if busy else model.detail
            return text.strip(), gr.Timer(active=busy)

        timer = gr.Timer(1)
        gr.on([page.load, timer.tick], report, None, [status, timer], queue=False, **PRIVATE)

    # Gradio would run one call of each event at a time, and nothing would batch. The queue that counts is ours, but
    # ZeroGPU limits Gradio's to one unless it has a size.
    page.queue(default_concurrency_limit=None, max_size=1_000_000, api_open=False)
    gradio_private.tune(page, files.folder, files.download)
    return page


def page_options() -> dict[str, Any]:
    """The look, as arguments of `launch`. System fonts, so that the page calls no other host."""
    theme = gr.themes.Base(
        primary_hue="teal",
        neutral_hue="stone",
        radius_size="lg",
        font=[gr.themes.Font(name) for name in ("system-ui", "Segoe UI", "Roboto", "Helvetica", "Arial", "sans-serif")],
        font_mono=[
            gr.themes.Font(name) for name in ("ui-monospace", "Menlo", "Consolas", "DejaVu Sans Mono", "monospace")
        ],
    ).set(
        body_background_fill="*neutral_50",
        body_background_fill_dark="*neutral_950",
        body_text_color_subdued="*neutral_500",
        body_text_color_subdued_dark="*neutral_400",
        block_background_fill="white",
        block_background_fill_dark="*neutral_900",
        input_background_fill="white",
        input_background_fill_dark="*neutral_800",
        input_border_width="1px",
        input_border_color_focus="*primary_500",
        button_primary_background_fill="*primary_700",
        button_primary_background_fill_hover="*primary_800",
        color_accent="*primary_600",
        checkbox_background_color_selected="*primary_600",
        checkbox_border_color_selected="*primary_600",
    )
    code_colours = [
        "\n".join(HtmlFormatter(style=style).get_token_style_defs(scope))
        for style, scope in (
            ("friendly", "body:not(.dark) .conversation pre"),
            ("github-dark", "body.dark .conversation pre"),
        )
    ]
    scripts = "\n".join((STATIC / name).read_text("utf-8") for name in ("storage.js", "speaker.js", "panel.js"))
    styles = "\n".join([(STATIC / "page.css").read_text("utf-8"), *code_colours])
    return {
        "theme": theme,
        "head": f"<style>{styles}</style><script>{scripts}</script>",
        "footer_links": ["api"],
        "run_history": False,
    }
