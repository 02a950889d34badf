"""FastChat's worker protocol."""
