"""A model's weights as a source, read a tensor at a time, so that loading never holds a second copy of them."""
