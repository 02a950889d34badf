"""OpenAI-shaped dictionaries, from any door, to checked requests."""
