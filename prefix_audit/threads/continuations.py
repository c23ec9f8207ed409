"""Rebuild a request that carries only its new turn, from the exchange that it names."""

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Form, Piece
from prefix_audit.prefix.segments import HISTORY
from prefix_audit.threads.turn import Turn


def rebuild_continuation(turn: Turn, parent: Turn, tree: Tree) -> None:
    """The server holds the parent's request and its reply. Of that reply, only the size is kept here."""
    request, earlier = turn.request, parent.request
    name = request.parent_id
    reply = Piece(
        kind=HISTORY,
        form=Form.UNSEEN,
        role="assistant",
        tokens=(earlier.usage and earlier.usage.output) or 0,
        wire=name,
        content=name,
        any_key_order=name,
        any_spacing=name,
        canonical=name,
    )
    tail, moved = tree.child(parent.history.tail, reply, 0), {}
    for node in turn.history.tail.below(ROOT):
        tail = moved[node] = tree.child(tail, node.piece, node.message)
    marked = tuple((moved[node], marker) for node, marker in turn.history.marked)
    turn.history = History(tail, marked or tuple((tail, marker) for _, marker in parent.history.marked[-1:]))
    turn.request = structs.replace(
        request,
        is_continuation=False,
        tools=request.tools or earlier.tools,
        system=request.system or earlier.system,
        head_markers=request.head_markers or earlier.head_markers,
    )
