"""Errors whose messages are safe to print: they never quote captured text."""

from collections.abc import Collection
from difflib import get_close_matches


class AuditError(Exception):
    """Wrong usage or unusable input. The command ends with exit code 2."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message, help)
        self.message, self.help = message, help

    def __str__(self) -> str:
        return self.message


def unknown_name(what: str, name: str, known: Collection[str], help: str = "") -> AuditError:
    """`help` stands in for the list of known names, where none is close."""
    close = get_close_matches(name, known, 1)
    advice = f"did you mean {close[0]}?" if close else help or "choose from " + ", ".join(known)
    return AuditError(f"unknown {what} {name}", advice)


class BadRecordError(ValueError):
    """One record cannot be used. It is skipped and counted with this reason."""
