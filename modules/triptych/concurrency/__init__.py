"""Threads, and the quotas that keep clients fair to each other."""
