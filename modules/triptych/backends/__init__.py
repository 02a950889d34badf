"""What answers a request: models in this process, or servers elsewhere."""
