"""A request as it arrived, before anything is known of its relation to others."""

from msgspec import Struct

from prefix_audit.cache.tree import Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Fingerprint, Tally


class Sent(Struct, frozen=True, eq=False, gc=False):
    """A request, with its history as a path in the tree."""

    request: Fingerprint
    history: History


class Arrival(Struct, frozen=True, eq=False, gc=False):
    request: Fingerprint
    history: History
    # For a request without a time, that of the one before it in its file.
    time: float
    # The same exchange as the client sent it, where this is what a gateway sent on.
    client_side: Sent | None = None
    # Orders requests of the same time, in a file that was written newest first.
    rank: int = 0


class Capture(Struct, frozen=True, eq=False):
    # Inputs interleave by time, and each keeps its own order.
    arrivals: tuple[Arrival, ...]
    tally: Tally
    # Only ever grows: an equal path is always the same node.
    tree: Tree
