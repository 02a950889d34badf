"""Files to upright RGB or mono samples, and back."""
