"""Continuous batching over token ids. Nothing here knows about text."""
