"""Triton kernels, each beside its twin in plain torch, which defines it and stands in for it."""
