"""Models that turn phonemes into sound."""
