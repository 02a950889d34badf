"""What a name means, who is let in, and which models are loaded."""
