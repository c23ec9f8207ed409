"""Errors whose messages are safe to print: they never quote captured text."""


class AuditError(Exception):
    """Wrong usage or unusable input. The command ends with exit code 2."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message, help)
        self.message, self.help = message, help

    def __str__(self) -> str:
        return self.message


class BadRecordError(ValueError):
    """One record cannot be used. It is skipped and counted with this reason."""
