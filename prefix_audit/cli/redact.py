"""`redact`."""

import dataclasses
import sys
from typing import Annotated, Any

from prefix_audit.cli.command import command, say
from prefix_audit.cli.options import GROUPS, AuditOptions, Captures, option
from prefix_audit.errors import AuditError

# The others act on the analysis, so they are given to the command that reads the file.
_READING = """output config strict body_field usage_field time_field tokenizer scope route jobs scheduler"""
_Options: Any = dataclasses.make_dataclass(
    "RedactOptions",
    [
        (each.name, each.type, each.default)
        for each in dataclasses.fields(AuditOptions)
        if each.name in _READING.split()
    ],
)
_SHORTEST_SAFE_KEY_BYTES = 16


@command
def redact(
    captures: Captures,
    *,
    by: Annotated[str, option("Keep this header or dotted field as a group.", metavar="FIELD")] = "",
    shared: _Options,
) -> None:
    """Write captures without their text or names, for the other commands to read anywhere.

    \b
    prefix-audit redact captures.jsonl -o captures.redacted
    prefix-audit profile captures.redacted
    """
    from msgspec import structs

    from prefix_audit.cli.output import warn_of_skipped
    from prefix_audit.cli.session import Session, require_named_fields
    from prefix_audit.ingest.merge import tally_of
    from prefix_audit.pipeline import read_inputs
    from prefix_audit.privacy.key import KEY_VARIABLE
    from prefix_audit.privacy.names import Namer
    from prefix_audit.redaction import file
    from prefix_audit.wording import counted

    if not shared.output and sys.stdout.isatty():
        raise AuditError("a redacted file is not for a terminal", "add -o captures.redacted")
    if shared.output and shared.output.name.endswith(file.COMPRESSED):
        raise AuditError("redact does not compress", "write a plain file; it can be read once compressed too")
    session = Session(AuditOptions(**dataclasses.asdict(shared)), "redacted", "" if by in GROUPS else by)
    # An allowed name would make the same tool two tools in files that are read together.
    session.namer = namer = Namer(session.namer.key)
    options = structs.replace(session.setup.read, namer=namer)
    inputs = session.inputs(captures)
    if done := next(filter(file.is_redacted, inputs), None):
        raise AuditError(f"{done.label} is redacted already")
    execution = structs.replace(session.setup.execution, meanwhile=lambda: None)
    shards = read_inputs(inputs, structs.replace(session.setup, read=options, execution=execution)).shards
    warn_of_skipped(tally_of(shards))
    requests = [each for shard in shards for its in shard.requests for each in its]
    require_named_fields(options, requests)
    if len(namer.key) < _SHORTEST_SAFE_KEY_BYTES:
        say("warning", f"{KEY_VARIABLE} is short, and whoever guesses it can test guesses at the text")
    lines = file.redact(shards, options, session.setup.prices)
    session.output.write(lines, private=False)
    say("redacted", f"{counted(len(requests), 'record')} in {sum(map(len, lines)):,} bytes")
