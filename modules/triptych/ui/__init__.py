"""The Gradio page: its frame and endpoints, and the routes that its script calls."""
