"""Compiled code. Buffers are passed as addresses, strides are in bytes, and nothing checks bounds."""
