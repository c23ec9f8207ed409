"""Where a command's output goes, and what it must never overwrite."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from prefix_audit.captures.inputs import STDIN, Input, is_raw_body
from prefix_audit.cli.command import say
from prefix_audit.cli.options import AuditOptions
from prefix_audit.cli.signatures import is_described_by, is_kind
from prefix_audit.errors import AuditError
from prefix_audit.files import is_stream, write_atomically
from prefix_audit.fingerprints.types import Tally

_EXTENSIONS = {
    ".md": "markdown",
    ".htm": "html",
    ".xml": "junit",
    ".txt": "table",
    ".ndjson": "jsonl",
    ".prom": "prometheus",
}
# A file name that promises one of these never gets a table instead.
_NOT_TABLES = ("json", "jsonl", "html", "csv", "parquet", "sarif", "junit", "prometheus", "gz", "xz", "zst")
# The kinds of output that can be read as a capture.
_CAPTURES = ("requests", "redacted")
_MOST_WARNINGS = 10


def choose_format(given: str | None, output: Path | None, choices: Sequence[str]) -> str:
    suffix = output.suffix.lower() if output else ""
    implied = (
        "sarif" if output and output.name.endswith(".sarif.json") else _EXTENSIONS.get(suffix, suffix[1:])
    )
    if given or implied in choices:
        return given or implied
    if implied in _NOT_TABLES:
        raise AuditError(
            f"this command does not write {implied}", "choose a --format from " + ", ".join(choices)
        )
    return "table"


def warn_of_skipped(tally: Tally) -> None:
    # One line can hold many records.
    for warning in dict.fromkeys(
        f"{each.source}: skipped: {each.reason}" for each in tally.skipped[:_MOST_WARNINGS]
    ):
        say("warning", warning)
    if any(each.source.file.startswith("hmac:") for each in tally.skipped):
        say("  help", "--reveal names shows which files these are")
    for reason, count in tally.skip_reasons.items() if tally.skip_reasons.total() > _MOST_WARNINGS else ():
        say("warning", f"{count:,} skipped in all: {reason}")


def write_stdout(chunks: Iterable[bytes]) -> None:
    if not sys.stdout:
        raise AuditError("standard output is closed")
    try:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def audit_beside(bodies: Path) -> Path:
    return bodies.with_name(f"{bodies.name}.audit")


def _is_behind(source: Input, target: Path | None) -> bool:
    """Whether writing to a file, or with None to standard output, changes this input."""
    if source.is_raw_bodies:
        return bool(target and is_raw_body(target) and target.parent.samefile(source.path))
    # A closed or replaced stream has no file behind it.
    with suppress(OSError, ValueError, AttributeError):
        written = target.stat() if target else os.fstat(sys.stdout.fileno())
        read = os.fstat(0) if source.path == STDIN else Path(source.path).stat()
        return S_ISREG(read.st_mode) and os.path.samestat(written, read)
    return False


class Output:
    """`kind` is the format that the command writes, or `requests` for the stabilizer's bodies."""

    def __init__(self, options: AuditOptions, kind: str, audit: Path | None = None) -> None:
        self.options, self.kind, self._audit = options, kind, audit

    def protect(self, inputs: Sequence[Input]) -> None:
        """Called before anything is read, so that a refusal comes at once."""
        target = self.destination
        if target and not target.is_file():
            return
        is_empty = bool(target and not target.stat().st_size)
        is_replaceable = not target or is_empty or is_stream(target) or self._is_earlier_output(target)
        # A report may lie in the folder that it is about, and the shell's `>` makes an empty file there.
        may_be_in_folder = is_replaceable and self.kind not in _CAPTURES
        for source in inputs:
            is_read = source.was_typed or (not may_be_in_folder and (source.size or source.is_raw_bodies))
            if is_read and _is_behind(source, target):
                raise AuditError(
                    f"{target or 'standard output'} is one of the inputs", "write somewhere else"
                )
        if not is_replaceable:
            what = (
                "stabilized requests that match their audit file"
                if self.kind == "requests"
                else f"prefix-audit's {self.kind} output"
            )
            raise AuditError(
                f"{target} holds something other than {what}, and would be overwritten",
                "write somewhere else, or delete it first",
            )

    def _is_earlier_output(self, path: Path) -> bool:
        try:
            if self.kind != "requests":
                return is_kind(path, self.kind)
            return any(is_described_by(path, audit) for audit in (audit_beside(path), self._audit) if audit)
        except OSError as error:
            raise AuditError(f"cannot tell what {path} holds: {error.strerror}") from None

    def without_own_file(self, inputs: Sequence[Input]) -> list[Input]:
        """For a command that writes while it reads, and would otherwise read what it has just written."""
        return [source for source in inputs if not _is_behind(source, self.destination)]

    @property
    def destination(self) -> Path | None:
        return None if str(self.options.output) == STDIN else self.options.output

    def write(self, chunks: Iterable[bytes], *, private: bool) -> None:
        if self.destination:
            write_atomically(self.destination, chunks, private=private)
        else:
            write_stdout(chunks)
