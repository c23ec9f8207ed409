"""What makes two records the same exchange: an id that the provider or a gateway gave it."""

import re

from prefix_audit.captures.exchange import Exchange
from prefix_audit.jsonio import digest

# Recorders that scrub ids, and stubs, give every response the same few.
_REAL_ID = re.compile(r"(?!.*(?:redact|scrub))[\w=+/-]{16,}", re.IGNORECASE)


def exchange_ids(exchange: Exchange) -> tuple[bytes, ...]:
    """Records that share one of these are copies of one exchange, whatever their clocks and formats."""
    ids = exchange.reply.id, exchange.request_id
    return tuple([digest(each.encode()) for each in ids if _REAL_ID.fullmatch(each)])


def record_identity(exchange: Exchange, content: bytes, sender: object = None) -> bytes:
    """The same for every copy of a record. Empty where no time tells a copy from a retry."""
    if exchange.started is None:
        return b""
    reply = exchange.reply
    facts = exchange.started, exchange.status, exchange.request_id, reply.id, reply.usage, sender
    return digest(content, repr(facts).encode())
