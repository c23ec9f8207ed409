"""Reduce requests to digests and counts. Captured text goes no further than this package."""
