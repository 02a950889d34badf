"""Several generations joined into one stream."""
