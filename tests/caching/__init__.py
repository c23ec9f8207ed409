"""Threads, cache models and verdicts."""
