"""Back ends for models that run in this process."""
