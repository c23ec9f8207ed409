"""Give every request a path in the tree, so that one replay serves all kinds of evidence.

A request known by its usage alone is its predecessor's path plus one piece, sized by the growth of what it
stored. Its tools and system text are one piece, sized by the read that its kind of agent keeps returning to.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Node, Tree
from prefix_audit.cache.view import History
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import NOWHERE
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.settings import Settings
from prefix_audit.fingerprints.types import PROMPT_ROLE, Fingerprint, Marker, Piece, unseen_piece
from prefix_audit.ingest.arrival import Sent
from prefix_audit.models import model_identity
from prefix_audit.prefix.ir import FIVE_MINUTES, ONE_HOUR
from prefix_audit.prefix.segments import HISTORY, SYSTEM
from prefix_audit.threads.by_usage import stored_tokens
from prefix_audit.threads.turn import Turn

# None for a request of which neither the body nor the usage is known.
Paths = tuple[Sent | None, ...]


def _kind(request: Fingerprint) -> object:
    return (
        request.model,
        request.client_version,
        request.is_subagent,
        request.agent_type,
        request.owner.project,
    )


def _head_sizes(turns: Sequence[Turn]) -> dict[object, int]:
    """Only the head is read by several conversations, or by a new one."""
    readers: defaultdict[object, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for turn in turns:
        usage, before = turn.request.usage, turn.previous and turn.previous.request.usage
        if (
            usage
            and usage.read
            and not turn.is_whole
            and not (before and usage.read >= (before.read or 0) > 0)
        ):
            is_first_read = before and not before.read and usage.read >= stored_tokens(before)
            if not is_first_read and BlindSpot.EARLIER_TURNS not in turn.request.blind_spots:
                readers[_kind(turn.request)][usage.read].add(turn.thread)
    return {kind: max(sizes, key=lambda size: (len(sizes[size]), -size)) for kind, sizes in readers.items()}


def _lifetime(usage: Usage, inherited: int) -> int:
    """That of the last marker. 0 where usage shows that there was none."""
    if usage.write:
        return ONE_HOUR if 2 * (usage.write_1h or 0) > usage.write else FIVE_MINUTES
    return 0 if usage.write == usage.read == 0 else inherited or FIVE_MINUTES


@cache
def _head(tokens: int) -> tuple[Piece, ...]:
    return (unseen_piece(SYSTEM, PROMPT_ROLE, tokens, b"head %d" % tokens),) if tokens else ()


@lru_cache(maxsize=4096)
def _stand_in(
    model: str, dialect: str, scope: str | None, settings: Settings, head: tuple[Piece, ...], ttl: int
) -> tuple[Fingerprint, Marker]:
    """All that a cache sees of a request but its history, and the marker for its last message."""
    request = Fingerprint(
        NOWHERE, "", model=model, dialect=dialect, scope=scope, settings=settings, system=head
    )
    request.head_markers = tuple([Marker(piece, ttl, "", True) for piece in head if ttl])
    return request, Marker(0, ttl, "", True)


def _kept(tail: Node, tokens: int) -> Node:
    while tail is not ROOT and tail.tokens > tokens:
        tail = tail.parent
    return tail


def _from_usage(
    turn: Turn, usage: Usage, before: Sent | None, head_sizes: dict[object, int], tree: Tree
) -> Sent:
    request, size = turn.request, stored_tokens(usage)
    ttl = _lifetime(usage, before.history.marked[0][1].ttl_seconds if before and before.history.marked else 0)
    if (
        before
        and not turn.follows_compaction
        and model_identity(before.request.model) == model_identity(request.model)
    ):
        head, tail = before.request.system, before.history.tail
    else:
        head, tail = _head(head_sizes.get(_kind(request), 0)), ROOT
    head = head if head and head[0].tokens < size else ()
    start = head[0].tokens if head else 0
    if start + tail.tokens > size:
        # The context shrank, so it was rewritten: it keeps only what the recorded read shows.
        tail = _kept(tail, min(usage.read or 0, size) - start)
    tail = tree.child(tail, unseen_piece(HISTORY, "user", size - start - tail.tokens, b"%d" % turn.index), 0)
    stand_in, last = _stand_in(request.model, request.dialect, request.scope, request.settings, head, ttl)
    return Sent(stand_in, History(tail, ((tail, last),) if ttl else ()))


def _as_sent(turn: Turn) -> Sent:
    request = turn.request
    if BlindSpot.MARKERS in request.blind_spots and not turn.history.marked:
        # The log leaves markers out, so the usual one is assumed.
        ttl = _lifetime(request.usage, 0) if request.usage else FIVE_MINUTES
        request = structs.replace(request, settings=structs.replace(request.settings, request_marker_ttl=ttl))
    return Sent(request, turn.history)


def trace_paths(turns: Sequence[Turn], tree: Tree) -> Paths:
    head_sizes = _head_sizes(turns)
    paths: list[Sent | None] = []
    for turn in turns:
        request, previous = turn.request, turn.previous
        if turn.is_whole:
            paths.append(_as_sent(turn))
        elif request.usage and not request.is_continuation:
            before = paths[previous.index] if previous and not previous.is_whole else None
            paths.append(_from_usage(turn, request.usage, before, head_sizes, tree))
        else:
            paths.append(None)
    return tuple(paths)
