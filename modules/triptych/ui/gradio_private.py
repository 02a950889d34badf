"""Everything that reaches into Gradio's private parts, which is why its version is pinned."""

from typing import Any

import gradio as gr


def event_data(event: gr.EventData) -> Any:
    """What the page's script sent with a custom event."""
    return event._data
