"""Models that turn a window of sound into words."""
