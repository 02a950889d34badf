"""Bodies from any door, checked by pydantic models, to frozen requests."""
