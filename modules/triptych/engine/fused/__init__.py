"""Runners for dense Llama-shaped decoders, with next to no Python in a step."""
