"""Audit the cacheable prefix of captured LLM requests."""

__version__ = "0.1.0"
