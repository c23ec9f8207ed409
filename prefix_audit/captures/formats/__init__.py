"""One module per capture format. The first reader that recognises a record gets it."""

from prefix_audit.captures.formats import claude_tap, har, litellm, raw_bodies, transcript, wrappers
from prefix_audit.captures.formats.base import Reader

READERS: list[Reader] = [wrappers.read_named_fields, har.read, claude_tap.read, litellm.read, wrappers.read]

# What a report says about a format that leaves something out.
OMISSIONS = {
    litellm.NAME: "LiteLLM's payload omits the system prompt: its tokens count as overhead, "
    "and a change in it cannot be seen.",
    raw_bodies.NAME: "Claude Code's raw bodies have thinking text redacted and no headers.",
    transcript.NAME: "Transcripts leave out side calls, failed attempts and the attribution block. A full "
    "capture adds them, and gives buckets and causes where the client logged usage alone.",
}
