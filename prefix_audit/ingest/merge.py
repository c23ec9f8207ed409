"""Merge shards into one list of turns."""

import heapq
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Fingerprint, Marker, Piece, Shard, Tally
from prefix_audit.threads.turn import Turn

# Two recorders' clocks may differ by this much for one exchange.
_SAME_EXCHANGE_SECONDS = 30


class _Merger:
    """Gives equal pieces and paths of different shards one object, and drops repeated exchanges."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self.tally = tree, Tally()
        self._pieces: dict[object, Piece] = {}
        self._runs: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
        self._markers = cache(self._merge_markers)
        self._met: dict[object, float | None] = {}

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

    def _is_repeat(self, request: Fingerprint) -> bool:
        started = request.started
        if not request.identity:
            return False
        was_met, earlier = request.identity in self._met, self._met.get(request.identity)
        self._met[request.identity] = started
        is_later = earlier and started and abs(started - earlier) > _SAME_EXCHANGE_SECONDS
        return was_met and not (is_later and request.has_body)

    def turns(self, shard: Shard) -> Iterator[list[Turn]]:
        self.tally.add(shard.tally)
        # The root comes last, where NO_LINK finds it.
        nodes = [ROOT] * (len(shard.links) + 1)
        for index, (parent, piece, message) in enumerate(shard.links):
            nodes[index] = self._tree.child(nodes[parent], self._piece(piece), message)
        for requests in shard.requests:
            turns = []
            time = next((request.started for request in requests if request.started is not None), 0.0)
            for request in requests:
                if self._is_repeat(request):
                    self.tally.duplicates += 1
                    continue
                request.tools, request.system = self._run(request.tools), self._run(request.system)
                request.head_markers = self._markers(request.head_markers)
                marked = tuple(
                    (nodes[each.at], each) for each in request.history_markers if isinstance(each.at, int)
                )
                time = time if request.started is None else request.started
                turns.append(Turn(request, History(nodes[request.history], marked), time))
            yield turns


def merge(shards: Sequence[Shard], tree: Tree) -> tuple[list[Turn], Tally]:
    """Inputs interleave by time, and each keeps its own order."""
    merger = _Merger(tree)
    inputs: list[list[Turn]] = []
    for shard in shards:
        for turns in merger.turns(shard):
            if shard.continues_file:
                inputs[-1] += turns
            else:
                inputs.append(turns)
    return list(heapq.merge(*inputs, key=lambda turn: turn.time)), merger.tally
