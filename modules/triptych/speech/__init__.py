"""Recognisers, voices, and text as it is said."""
