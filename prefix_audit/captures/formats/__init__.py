"""One module per capture format. The first format whose reader takes a record gets it."""

from typing import NoReturn

from prefix_audit.captures.formats import claude_tap, har, wrappers
from prefix_audit.captures.formats.base import Context, Format
from prefix_audit.captures.formats.clients import CLIENT_FORMATS
from prefix_audit.captures.formats.gateways import GATEWAY_FORMATS
from prefix_audit.captures.formats.named_fields import checked_format
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json


def _refuse_redacted(record: Json, context: Context) -> NoReturn:
    """A redacted file that an analysing command can read never comes this far."""
    raise AuditError(
        f"{context.source.file} is a redacted file, which cannot be read in this way",
        "it has no requests to stabilize; other commands take it as it was written, by its name or as -",
    )


_IN_ORDER = [
    checked_format("named fields", wrappers.read_named_fields),
    checked_format("redacted", _refuse_redacted, lambda record: "prefix_audit_redacted" in record),
    *CLIENT_FORMATS,
    har.FORMAT,
    claude_tap.FORMAT,
    *GATEWAY_FORMATS,
    checked_format("exchanges", wrappers.read),
]
FORMATS: dict[str, Format] = {each.name: each for each in _IN_ORDER}
