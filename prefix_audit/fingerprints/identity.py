"""What makes two records the same exchange: an id that the provider or a gateway gave it."""

import re

from prefix_audit.captures.exchange import Exchange
from prefix_audit.jsonio import digest, digest_of

_ID = re.compile(r"[\w=+/-]{16,}")


def _is_real(id: str) -> bool:
    """Recorders that scrub ids, and stubs, give every response the same few."""
    return bool(_ID.fullmatch(id)) and "redact" not in (lowered := id.lower()) and "scrub" not in lowered


def exchange_ids(exchange: Exchange) -> tuple[bytes, ...]:
    """Records that share one of these are copies of one exchange, whatever their clocks and formats."""
    ids = exchange.reply.id, exchange.request_id
    return tuple([digest_of(each.encode()) for each in ids if each and _is_real(each)])


def record_identity(exchange: Exchange, content: bytes, sender: object = None) -> bytes:
    """The same for every copy of a record. Empty where no time tells a copy from a retry."""
    if exchange.started is None:
        return b""
    reply = exchange.reply
    facts = exchange.started, exchange.status, exchange.request_id, reply.id, reply.usage, sender
    return digest(content, repr(facts).encode())
