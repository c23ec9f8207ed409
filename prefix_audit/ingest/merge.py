"""Merge shards into one capture, in which equal pieces and paths are one object."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, pairwise
from operator import attrgetter, ne

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Node, Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import NO_LINK, Fingerprint, Marker, Piece, Shard, Tally, ToolList
from prefix_audit.ingest.arrival import Arrival, Capture
from prefix_audit.ingest.copies import without_copies

_NO_HISTORY = History(ROOT, ())


class _Pieces(dict[Piece, Piece]):
    """The first of its equals, for each piece."""

    def __init__(self) -> None:
        self._first: dict[object, Piece] = {}

    def __missing__(self, piece: Piece) -> Piece:
        key = piece.wire, piece.counter, piece.place, piece.kind, piece.label
        first = self[piece] = self._first.setdefault(key, piece)
        return first


class _Merger:
    def __init__(self) -> None:
        self.tree, self._piece = Tree(), _Pieces().__getitem__
        self._runs: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
        self._tool_lists: dict[ToolList, ToolList] = {}
        self._tool_sets: dict[frozenset[Piece], frozenset[Piece]] = {}
        self._head_markers: dict[tuple[Marker, ...], tuple[Marker, ...]] = {}

    def _run(self, pieces: tuple[Piece, ...]) -> tuple[Piece, ...]:
        if (known := self._runs.get(pieces)) is None:
            merged = tuple(map(self._piece, pieces))
            known = self._runs[pieces] = self._runs.setdefault(merged, merged)
        return known

    def _tools(self, tools: ToolList) -> ToolList:
        if (known := self._tool_lists.get(tools)) is not None:
            return known
        if (members := self._tool_sets.get(tools.members)) is None:
            members = frozenset(map(self._piece, tools))
            members = tools.members if members == tools.members else members
            members = self._tool_sets[tools.members] = self._tool_sets.setdefault(members, members)
        merged = tools if members is tools.members else ToolList.of(map(self._piece, tools), members)
        known = self._tool_lists[tools] = self._tool_lists.setdefault(merged, merged)
        return known

    def _markers(self, markers: tuple[Marker, ...]) -> tuple[Marker, ...]:
        if (known := self._head_markers.get(markers)) is None:
            merged = [
                structs.replace(each, at=self._piece(each.at))
                for each in markers
                if isinstance(each.at, Piece)
            ]
            known = self._head_markers[markers] = tuple(merged)
        return known

    def _nodes(self, shard: Shard) -> Callable[[int], Node]:
        """Put a shard's links in the tree, as many at a time as follow one another. Finds a link's node."""
        parents, messages = shard.links.parents, shard.links.messages
        pieces = list(map(self._piece, shard.links.pieces))
        tails = {each.history for requests in shard.requests for each in requests}
        before_a_branch = compress(count(-1), map(ne, parents, count(-1)))
        lasts = sorted({NO_LINK, *tails, *before_a_branch, len(pieces) - 1})
        ends = {NO_LINK: ROOT}

        def node(link: int) -> Node:
            if known := ends.get(link):
                return known
            last = lasts[bisect_left(lasts, link)]
            return ends[last].ancestor(ends[last].depth - (last - link))

        for before, last in pairwise(lasts):
            run = slice(before + 1, last + 1)
            ends[last] = self.tree.extend(node(parents[before + 1]), pieces[run], messages[run])
        return node

    def inputs(self, shard: Shard) -> Iterator[list[Arrival]]:
        node = self._nodes(shard)
        for requests in shard.requests:
            arrivals = []
            time = next((request.started for request in requests if request.started is not None), 0.0)
            for request in requests:
                time, history = time if request.started is None else request.started, _NO_HISTORY
                if request.has_body:
                    marks = [
                        (node(each.at), each) for each in request.history_markers if isinstance(each.at, int)
                    ]
                    history = History(node(request.history), tuple(marks))
                    # Each is exchanged for its equal, which spares a copy of every request.
                    request.tools, request.system = self._tools(request.tools), self._run(request.system)
                    request.head_markers = self._markers(request.head_markers)
                arrivals.append(Arrival(request, history, time))
            yield arrivals


def _is_newest_first(arrivals: list[Arrival]) -> bool:
    """Its times never rise and, where they are too coarse to fall, each history is the start of the last."""
    votes = 0
    for first, second in pairwise(arrivals):
        if second.request.started is None or second.time > first.time:
            return False
        longer, shorter = sorted((first.history.tail, second.history.tail), key=attrgetter("depth"))[::-1]
        if second.time < first.time:
            votes += 1
        elif longer is not shorter and longer.ancestor(shorter.depth) is shorter:
            votes += 1 if longer is first.history.tail else -1
    return votes > 0


def _ranked_backwards(arrivals: list[Arrival]) -> list[Arrival]:
    return [structs.replace(each, rank=-place) for place, each in enumerate(arrivals)]


def tally_of(shards: Sequence[Shard]) -> Tally:
    tally = Tally()
    for shard in shards:
        tally.add(shard.tally)
    return tally


def merge(shards: Sequence[Shard]) -> Capture:
    merger, tally = _Merger(), tally_of(shards)
    inputs: list[list[Arrival]] = []
    for shard in shards:
        for arrivals in merger.inputs(shard):
            if shard.continues_file:
                inputs[-1] += arrivals
            else:
                inputs.append(arrivals)
    kept = without_copies([_ranked_backwards(each) if _is_newest_first(each) else each for each in inputs])
    tally.duplicates = sum(map(len, inputs)) - sum(map(len, kept))
    return Capture(tuple(heapq.merge(*kept, key=attrgetter("time"))), tally, merger.tree)


def _with_tools_placed(request: Fingerprint) -> Fingerprint:
    tools = request.tools.with_places()
    placed: dict[object, Piece] = dict(zip(request.tools, tools, strict=True))
    markers = [structs.replace(each, at=placed.get(each.at, each.at)) for each in request.head_markers]
    return structs.replace(request, tools=tools, head_markers=tuple(markers))


def as_given(shards: Sequence[Shard]) -> Capture:
    """The shards' requests in their own order, with none taken for a copy of another.

    They are few, so each tool can afford a piece that has its whole path.
    """
    shards = [
        structs.replace(shard, requests=[list(map(_with_tools_placed, its)) for its in shard.requests])
        for shard in shards
    ]
    merger = _Merger()
    arrivals = [each for shard in shards for its in merger.inputs(shard) for each in its]
    return Capture(tuple(arrivals), tally_of(shards), merger.tree)
