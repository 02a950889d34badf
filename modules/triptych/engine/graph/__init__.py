"""A decoder lowered to operations that every device runs, and the taps on its hidden states."""
