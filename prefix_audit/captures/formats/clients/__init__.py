"""The logs that coding agents keep of their own requests."""

from prefix_audit.captures.formats.clients import raw_bodies, transcript

CLIENT_FORMATS = [transcript.FORMAT, raw_bodies.FORMAT]
