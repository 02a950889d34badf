"""Triton kernels, each beside its fallback in plain torch, which defines it and stands in for it."""
