"""What a format's reader is given."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.jsonio import Json

UNRECOGNISED = "no request in it (--body-field names its place)"


class Fields(Struct, frozen=True):
    """Dotted paths into the records of a log that no reader knows."""

    body: str = ""
    usage: str = ""
    time: str = ""


class Context(Struct):
    source: Source
    decoder: Decoder
    fields: Fields


# None means "not my format"; BadRecordError means "my format, and broken".
Reader = Callable[[Json, Context], Iterable[Exchange] | None]
