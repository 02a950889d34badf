"""Models that write sound as codec tokens, and the decoding of those as they come."""
