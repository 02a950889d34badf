"""Triptych as a Python library."""
