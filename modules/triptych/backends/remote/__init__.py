"""Back ends for models on another server. Nothing here imports torch."""
