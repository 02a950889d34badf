"""The one grammar builder, which holds a reply to its format."""
