"""Documents to the text of their pages."""
