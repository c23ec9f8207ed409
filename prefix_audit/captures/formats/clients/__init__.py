"""The logs that coding agents keep of their own requests."""

from prefix_audit.captures.formats.clients import codex, raw_bodies, transcript

CLIENT_FORMATS = [transcript.FORMAT, codex.FORMAT, raw_bodies.FORMAT]
