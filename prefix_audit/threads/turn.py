"""A request in its conversation."""

from msgspec import Struct

from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.arrival import Sent


class Turn(Struct, frozen=True, eq=False, gc=False):
    # Its place in time order. Each later stage returns a sequence with this index.
    index: int
    # Its place in the input.
    position: int
    request: Fingerprint
    history: History
    time: float
    client_side: Sent | None
    # Whether the capture shows all that was sent.
    is_whole: bool
    # The conversation's HMAC.
    thread: str
    # The successful request that it continues.
    previous: "Turn | None"
    # That request or, for a conversation's first, the closest earlier start.
    compared: "Turn | None"
    has_other_prompt: bool = False
    follows_compaction: bool = False
    # The summary call of a compaction, where it adds no turn of its own.
    is_bare_summary_call: bool = False
    # Only sizes and times tie it to `previous`, so any cause that rests on the two is no more than likely.
    is_link_guessed: bool = False

    def __repr__(self) -> str:
        return f"Turn({self.request.source})"
