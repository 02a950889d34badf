"""How a model lays out a reply, as data: what the data is, and the formats that are stated and not probed."""
