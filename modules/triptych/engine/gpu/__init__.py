"""The fused runner for GPUs: a paged cache, Triton kernels, and steps replayed as CUDA graphs."""
