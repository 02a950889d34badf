"""The fused runner for CPUs: a whole step is one call into compiled code."""
