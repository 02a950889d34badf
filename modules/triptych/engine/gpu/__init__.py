"""The fused runner for GPUs: a preallocated cache, and steps replayed as CUDA graphs."""
