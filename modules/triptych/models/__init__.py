"""Getting and loading each kind of model, and its quirks."""
