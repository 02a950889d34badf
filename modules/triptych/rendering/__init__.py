"""Text from users and models as HTML or for a terminal, so that it can do nothing but be read."""
