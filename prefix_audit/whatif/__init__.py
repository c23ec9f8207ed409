"""Replay the traffic under each fix."""
