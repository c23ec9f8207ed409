"""Where a command's output goes, and what it must never overwrite."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from prefix_audit.captures.inputs import STDIN, Input, is_raw_body
from prefix_audit.cli.command import say
from prefix_audit.cli.options import AuditOptions
from prefix_audit.config import FILE_NAME
from prefix_audit.errors import AuditError
from prefix_audit.files import write_atomically
from prefix_audit.fingerprints.types import Tally

_EXTENSIONS = {".md": "markdown", ".htm": "html", ".xml": "junit", ".txt": "table", ".ndjson": "jsonl"}
_MOST_WARNINGS = 10


def choose_format(given: str | None, output: Path | None, choices: Sequence[str]) -> str:
    suffix = output.suffix.lower() if output else ""
    implied = (
        "sarif" if output and output.name.endswith(".sarif.json") else _EXTENSIONS.get(suffix, suffix[1:])
    )
    if given or implied in choices:
        return given or implied
    if implied in ("json", "jsonl", "html", "csv", "parquet", "sarif", "junit", "gz", "xz", "zst"):
        raise AuditError(
            f"this command does not write {implied}", "choose a --format from " + ", ".join(choices)
        )
    return "table"


def warn_of_skipped(tally: Tally) -> None:
    for each in tally.skipped[:_MOST_WARNINGS]:
        say("warning", f"{each.source}: skipped: {each.reason}")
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


class Output:
    """`kind` is the format that the command writes, or `requests` for the stabilizer's bodies."""

    def __init__(self, options: AuditOptions, kind: str) -> None:
        self.options, self.kind = options, kind
        self._inputs: list[Input] = []

    def protect(self, inputs: Sequence[Input]) -> None:
        """Called before anything is read, so that a refusal comes at once."""
        self._inputs += inputs
        self.refuse_overwriting(self.options.output)

    def refuse_overwriting(self, output: Path | None) -> None:
        if not (output and output.is_file()):
            return
        options = self.options
        settings = (options.config, options.chat_template, options.tokenizer, FILE_NAME, "pyproject.toml")
        if any(Path(each).is_file() and output.samefile(each) for each in settings if each):
            raise AuditError(f"{output} holds settings, and would be overwritten", "write somewhere else")
        for source in self._inputs:
            if source.is_raw_bodies:
                is_input = is_raw_body(output) and output.parent.samefile(source.path)
            else:
                is_input = os.path.samestat(
                    output.stat(), os.fstat(0) if source.path == STDIN else Path(source.path).stat()
                )
            if is_input:
                raise AuditError(
                    f"{output} is one of the inputs, and would be overwritten", "write somewhere else"
                )

    @property
    def destination(self) -> Path | None:
        return None if str(self.options.output) == STDIN else self.options.output

    def write(self, chunks: Iterable[bytes], *, private: bool) -> None:
        if self.destination:
            write_atomically(self.destination, chunks, private=private)
        else:
            write_stdout(chunks)
