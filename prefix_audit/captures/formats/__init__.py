"""One module per capture format. The first format whose reader takes a record gets it."""

from prefix_audit.captures.formats import claude_tap, har, litellm, wrappers
from prefix_audit.captures.formats.base import Format, stateless
from prefix_audit.captures.formats.clients import CLIENT_FORMATS, raw_bodies, transcript

__all__ = ["FORMATS", "OMISSIONS", "raw_bodies", "transcript"]

_IN_ORDER = [
    stateless("named fields", wrappers.read_named_fields),
    *CLIENT_FORMATS,
    stateless("HAR", har.read),
    stateless("claude-tap", claude_tap.read),
    stateless(
        litellm.NAME,
        litellm.read,
        note="LiteLLM's payload omits the system prompt: its tokens count as overhead, "
        "and a change in it cannot be seen.",
    ),
    stateless("exchanges", wrappers.read),
]
FORMATS: dict[str, Format] = {each.name: each for each in _IN_ORDER}
OMISSIONS = {name: each.note for name, each in FORMATS.items() if each.note}
