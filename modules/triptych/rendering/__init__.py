"""Text from users and models as HTML that can do nothing but be read."""
