"""Merge shards into one capture, in which equal pieces and paths are one object."""

import heapq
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from operator import attrgetter

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Marker, Piece, Shard, Tally
from prefix_audit.ingest.arrival import Arrival, Capture
from prefix_audit.ingest.copies import without_copies

_NO_HISTORY = History(ROOT, ())


class _Merger:
    def __init__(self) -> None:
        self.tree = Tree()
        self._pieces: dict[object, Piece] = {}
        self._runs: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
        self._markers = cache(self._merge_markers)

    def _piece(self, piece: Piece) -> Piece:
        return self._pieces.setdefault(
            (piece.wire, piece.counter, piece.place, piece.kind, piece.label), piece
        )

    def _run(self, pieces: tuple[Piece, ...]) -> tuple[Piece, ...]:
        if pieces not in self._runs:
            merged = tuple(map(self._piece, pieces))
            self._runs[pieces] = self._runs.setdefault(merged, merged)
        return self._runs[pieces]

    def _merge_markers(self, markers: tuple[Marker, ...]) -> tuple[Marker, ...]:
        return tuple(
            structs.replace(each, at=self._piece(each.at)) for each in markers if isinstance(each.at, Piece)
        )

    def inputs(self, shard: Shard) -> Iterator[list[Arrival]]:
        # The root comes last, where NO_LINK finds it.
        nodes = [ROOT] * (len(shard.links) + 1)
        for index, (parent, piece, message) in enumerate(shard.links):
            nodes[index] = self.tree.child(nodes[parent], self._piece(piece), message)
        for requests in shard.requests:
            arrivals = []
            time = next((request.started for request in requests if request.started is not None), 0.0)
            for request in requests:
                time, history = time if request.started is None else request.started, _NO_HISTORY
                if request.has_body:
                    marks = [
                        (nodes[each.at], each) for each in request.history_markers if isinstance(each.at, int)
                    ]
                    history = History(nodes[request.history], tuple(marks))
                    request = structs.replace(
                        request,
                        tools=self._run(request.tools),
                        system=self._run(request.system),
                        head_markers=self._markers(request.head_markers),
                    )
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


def as_given(shards: Sequence[Shard]) -> Capture:
    """The shards' requests in their own order, with none taken for a copy of another."""
    merger = _Merger()
    arrivals = [each for shard in shards for its in merger.inputs(shard) for each in its]
    return Capture(tuple(arrivals), tally_of(shards), merger.tree)
