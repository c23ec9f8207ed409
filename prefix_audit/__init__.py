"""Audit the cacheable prefix of captured LLM requests."""

__version__ = "0.2.0"
