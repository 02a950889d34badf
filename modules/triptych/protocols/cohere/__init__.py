"""Reranking, in the shape that the clients of Cohere and Jina read."""
