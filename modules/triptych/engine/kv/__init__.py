"""The KV cache of both devices: counted pages, kept between requests as blocks under chained hashes."""
