"""Rebuild a request that carries only its new turn, from the exchange that it names."""

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import unseen_piece
from prefix_audit.ingest.arrival import Arrival
from prefix_audit.prefix.segments import HISTORY
from prefix_audit.threads.turn import Turn


def rebuild_continuation(arrival: Arrival, parent: Turn, tree: Tree) -> Arrival:
    """The server holds the parent's request and its reply. Of that reply, only the size is kept here."""
    request, earlier = arrival.request, parent.request
    reply = unseen_piece(
        HISTORY, "assistant", (earlier.usage and earlier.usage.output) or 0, request.parent_id
    )
    tail, moved = tree.child(parent.history.tail, reply, 0), {}
    for node in arrival.history.tail.below(ROOT):
        tail = moved[node] = tree.child(tail, node.piece, node.message)
    marked = tuple((moved[node], marker) for node, marker in arrival.history.marked)
    history = History(tail, marked or tuple((tail, marker) for _, marker in parent.history.marked[-1:]))
    # The Responses API keeps the messages only: `instructions` are sent anew, or are gone.
    kept = tuple(each for each in earlier.system if each.place != "instructions")
    request = structs.replace(
        request,
        is_continuation=False,
        tools=request.tools or earlier.tools,
        system=request.system or kept,
        head_markers=request.head_markers or earlier.head_markers,
    )
    return structs.replace(arrival, request=request, history=history)
