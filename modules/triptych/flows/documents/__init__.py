"""Answering from attached documents."""
