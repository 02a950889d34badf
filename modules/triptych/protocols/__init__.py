"""Wire formats to requests, and events to wire formats. Nothing else."""
