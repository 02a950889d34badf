"""The runner for any architecture: the model's own forward pass."""
