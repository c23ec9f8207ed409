"""The prefix compiler: rewrite a request so that its prefix is stable and its target accepts it."""

from prefix_audit.stabilizer.compile import Stabilized, stabilize

__all__ = ["Stabilized", "stabilize"]
