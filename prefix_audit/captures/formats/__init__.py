"""One module per capture format. The first format whose reader takes a record gets it."""

from prefix_audit.captures.formats import claude_tap, har, wrappers
from prefix_audit.captures.formats.base import Format
from prefix_audit.captures.formats.clients import CLIENT_FORMATS
from prefix_audit.captures.formats.gateways import GATEWAY_FORMATS
from prefix_audit.captures.formats.named_fields import checked_format

_IN_ORDER = [
    checked_format("named fields", wrappers.read_named_fields),
    *CLIENT_FORMATS,
    har.FORMAT,
    claude_tap.FORMAT,
    *GATEWAY_FORMATS,
    checked_format("exchanges", wrappers.read),
]
FORMATS: dict[str, Format] = {each.name: each for each in _IN_ORDER}
