"""Fingerprint inputs on an executor, and merge the shards into one list of turns."""

import heapq
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from signal import SIG_DFL, SIGINT, signal

from msgspec import Struct, structs

from prefix_audit.analysis.turn import Turn
from prefix_audit.cache.tree import ROOT, Tree
from prefix_audit.cache.view import History
from prefix_audit.captures.inputs import Input
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.builder import fingerprint_inputs
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Fingerprint, Piece, Shard, Tally

# Small files share a task, and so the work on the text that they all repeat.
_BATCH_BYTES = 48 * 2**20
# Two recorders' clocks may differ by this much for one exchange.
_SAME_EXCHANGE_SECONDS = 30


class Execution(Struct, frozen=True):
    # 0 takes one process a core; 1 reads in this process.
    jobs: int = 0
    scheduler: str = ""
    # Runs while the workers read, and hears of each batch of bytes that they finish.
    meanwhile: Callable[[], None] = lambda: None
    on_progress: Callable[[int], None] = lambda size: None


def _batches(inputs: Sequence[Input]) -> list[list[Input]]:
    """The same on every executor, so that results are too."""
    batches: list[list[Input]] = []
    size = _BATCH_BYTES
    for source in inputs:
        if size + source.size >= _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(source)
        size += source.size
    return batches


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise AuditError("--scheduler needs Dask", "install prefix-audit with its `dask` extra") from None
    try:
        with Client(address, timeout=10, set_as_default=False) as client:
            if not client.nthreads():
                raise AuditError(f"the cluster at {address} has no workers")
            yield client.get_executor(pure=False)
    except (KilledWorker, CancelledError):
        raise BrokenExecutor from None
    except (OSError, ValueError):
        raise AuditError(f"cannot reach a Dask scheduler at {address}") from None


def read_shards(inputs: Sequence[Input], options: ReadOptions, execution: Execution) -> list[Shard]:
    has_pipe = any(source.is_pipe and source.content is None for source in inputs)
    if execution.scheduler and not has_pipe:
        inputs = [structs.replace(source, path=os.path.realpath(source.path)) for source in inputs]
    batches, shards = _batches(inputs), []
    if has_pipe or (execution.jobs == 1 and not execution.scheduler):
        execution.meanwhile()
        for batch in batches:
            shards.append(fingerprint_inputs(batch, options))
            execution.on_progress(sum(source.size for source in batch))
        return shards
    workers = max(1, min(execution.jobs or os.cpu_count() or 1, len(batches)))
    others = set(multiprocessing.active_children())
    try:
        # Ctrl-C ends a worker at once and without a traceback.
        pool = ProcessPoolExecutor(workers, initializer=signal, initargs=(SIGINT, SIG_DFL))
        with _cluster(execution.scheduler) if execution.scheduler else pool as executor:
            futures = [executor.submit(fingerprint_inputs, batch, options) for batch in batches]
            try:
                execution.meanwhile()
                for batch, future in zip(batches, futures, strict=True):
                    shards.append(future.result())
                    execution.on_progress(sum(source.size for source in batch))
            except BaseException:
                # Leaving the pool would otherwise wait for every batch.
                for future in futures if execution.scheduler else ():
                    future.cancel()
                for worker in set(multiprocessing.active_children()) - others:
                    worker.terminate()
                raise
    except BrokenExecutor:
        raise AuditError(
            "a worker was lost before it had read its files, so there is no report",
            "it may have run out of memory; try --jobs 1",
        ) from None
    return shards


class _Merger:
    """Gives equal pieces and paths of different shards one object, and drops repeated exchanges."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self.tally = tree, Tally()
        self._pieces: dict[object, Piece] = {}
        self._runs: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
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
                request.head_markers = tuple(
                    structs.replace(each, at=self._piece(each.at))
                    for each in request.head_markers
                    if isinstance(each.at, Piece)
                )
                marked = tuple(
                    (nodes[each.at], each) for each in request.history_markers if isinstance(each.at, int)
                )
                time = time if request.started is None else request.started
                turns.append(Turn(request, History(nodes[request.history], marked), time))
            yield turns


def merge(shards: Sequence[Shard], tree: Tree) -> tuple[list[Turn], Tally]:
    """Inputs interleave by time, and each keeps its own order."""
    merger = _Merger(tree)
    inputs = [turns for shard in shards for turns in merger.turns(shard)]
    return list(heapq.merge(*inputs, key=lambda turn: turn.time)), merger.tally
