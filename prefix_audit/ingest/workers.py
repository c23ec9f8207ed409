"""Run the fingerprinting step in this process, in local ones or on a Dask cluster."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from signal import SIG_DFL, SIGINT, signal
from typing import Any

from msgspec import Struct, structs

from prefix_audit.captures.exchange import Skipped, Source, UnreadableError
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.spans import split
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.builder import fingerprint_inputs
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Shard

# Small files share a task, and so the work on the text that they all repeat. With larger tasks, the other
# workers wait longer for the last.
_BATCH_BYTES = 16 * 2**20


class Execution(Struct, frozen=True):
    # 0 takes one process a core; 1 reads in this process.
    jobs: int = 0
    scheduler: str = ""
    # Runs while the workers read, and hears of each batch of bytes that they finish.
    meanwhile: Callable[[], None] = lambda: None
    on_progress: Callable[[int], None] = lambda size: None


class _Deferred(Future[Any]):
    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work

    def result(self, timeout: float | None = None) -> Any:
        return self._work()


class _InProcess(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        return _Deferred(lambda: function(*arguments, **named))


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


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    others = set(multiprocessing.active_children())
    # Ctrl-C ends a worker at once and without a traceback.
    pool = ProcessPoolExecutor(count, initializer=signal, initargs=(SIGINT, SIG_DFL))
    try:
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def workers(execution: Execution, tasks: int) -> Iterator[Executor]:
    try:
        if execution.scheduler:
            with _cluster(execution.scheduler) as executor:
                yield executor
        elif execution.jobs == 1 or not tasks:
            yield _InProcess()
        else:
            with _processes(min(execution.jobs or os.cpu_count() or 1, tasks)) as executor:
                yield executor
    except BrokenExecutor:
        message = "a worker was lost before it had read its files, so there is no report"
        raise AuditError(message, "it may have run out of memory; try --jobs 1") from None


def _batches(inputs: Sequence[Input]) -> list[list[Input]]:
    """The same on every executor, so that results are too."""
    batches: list[list[Input]] = []
    size = _BATCH_BYTES
    for part in (part for source in inputs for part in split(source)):
        if part.span or size + part.size >= _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(part)
        size += _BATCH_BYTES if part.span else part.size
    return batches


def _moved(source: Source, lines: int) -> Source:
    return Source(source.file, source.line + lines)


def _renumber(shard: Shard, lines_before: int) -> None:
    """A later part of a file counts its lines from its own start."""
    for request in shard.requests[0]:
        request.source = _moved(request.source, lines_before)
    shard.tally.skipped = [
        Skipped(_moved(each.source, lines_before), each.reason) for each in shard.tally.skipped
    ]
    shard.tally.files, shard.continues_file = 0, True


def read_shards(inputs: Sequence[Input], options: ReadOptions, execution: Execution) -> list[Shard]:
    if any(source.is_pipe and source.content is None for source in inputs):
        execution = structs.replace(execution, jobs=1, scheduler="")
    if execution.scheduler:
        inputs = [structs.replace(source, path=os.path.realpath(source.path)) for source in inputs]
    batches, shards, lines_before = _batches(inputs), [], 0
    with workers(execution, len(batches)) as executor:
        futures = [executor.submit(fingerprint_inputs, batch, options) for batch in batches]
        execution.meanwhile()
        for batch, future in zip(batches, futures, strict=True):
            lines_before = lines_before if batch[0].span and batch[0].span[0] else 0
            try:
                shard = future.result()
            except UnreadableError as error:
                raise UnreadableError(_moved(error.source, lines_before), error.reason, error.help) from None
            if lines_before:
                _renumber(shard, lines_before)
            shards.append(shard)
            lines_before += shard.lines
            execution.on_progress(sum(source.size for source in batch))
    return shards
