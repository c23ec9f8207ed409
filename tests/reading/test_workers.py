"""Every executor gives the result of one process, or a clear error."""

import gc
import multiprocessing
import os
import pickle
from contextlib import suppress
from pathlib import Path

import pytest
from distributed import LocalCluster

from prefix_audit.captures import spans
from prefix_audit.captures.inputs import find_inputs
from prefix_audit.fingerprints.builder import fingerprint_inputs
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.ingest import workers
from prefix_audit.privacy.names import Namer
from tests.support import FIXTURES, read_lines

CAPTURE = FIXTURES / "captures.jsonl"
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")


@pytest.fixture
def scattered(tool, monkeypatch):
    """The fixture's conversations dealt out over five files, each a task of its own."""
    monkeypatch.setattr(workers, "_BATCH_BYTES", 1)
    for number in range(5):
        tool.write(read_lines(CAPTURE)[number::5], f"logs/{number}.jsonl")
    return tool.folder / "logs"


@pytest.fixture
def scheduler():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        yield cluster.scheduler_address


def die(*arguments):
    os._exit(1)


def test_a_shard_is_small_and_holds_no_text():
    namer = Namer(b"key")
    shard = pickle.dumps(fingerprint_inputs(find_inputs([str(CAPTURE)], namer), ReadOptions(namer)))
    assert len(shard) < CAPTURE.stat().st_size / 5
    assert not any(word in shard for word in (b"seedling", b"stockroom", b"gardener", b"basil"))


def garbage_of_a_task(capture):
    options = ReadOptions(Namer(b"key"))
    inputs = find_inputs([str(capture)], options.namer)
    # The first run imports modules and fills caches.
    fingerprint_inputs(inputs, options)
    gc.collect()
    gc.disable()
    fingerprint_inputs(inputs, options)
    return gc.collect()


@pytest.mark.parametrize("capture", [CAPTURE, FIXTURES / "projects"], ids=lambda path: path.name)
def test_a_task_leaves_nothing_for_the_cycle_collector(capture):
    """The program turns it off, so a worker would keep such garbage from every task."""
    # In a new process, where no thread of an earlier test makes garbage of its own.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(garbage_of_a_task, (capture,)) == 0


def test_conversations_that_span_files_are_the_same_on_every_executor(tool, scattered, scheduler):
    alone = tool.records(scattered)
    assert [each["cache"]["miss_reason"] for each in alone] == tool.reasons(CAPTURE)
    assert tool.records(scattered, "--jobs", 2) == alone
    assert tool.records(scattered, "--scheduler", scheduler) == alone


def test_a_file_read_in_spans_keeps_its_result_and_line_numbers(tool, monkeypatch):
    lines = CAPTURE.read_text().splitlines(keepends=True)
    path = tool.write("".join([*lines[:15], "\n", "{oops\n", *lines[15:]]))
    whole = tool.json("profile", path)
    for name in ("SMALLEST_SPAN_BYTES", "_LARGEST_SPAN_BYTES"):
        monkeypatch.setattr(spans, name, 70_000)
    assert len(spans.split(find_inputs([str(path)], Namer(b"key"))[0])) > 4
    assert tool.json("profile", path, "--jobs", 2) == whole
    assert f"{path}:17:" in tool.run("profile", path, "--strict", "--jobs", 2, code=2).stderr


def test_a_lost_process_gives_an_error_and_no_report(tool, scattered, monkeypatch):
    monkeypatch.setattr(workers, "fingerprint_inputs", die)
    result = tool.run("profile", scattered, "--jobs", 2, code=2)
    assert (result.stdout, "a worker was lost" in result.stderr) == ("", True)


def die_once(inputs, options):
    with suppress(FileExistsError):
        (Path(inputs[0].path).parent.parent / "died").mkdir()
        die()
    return fingerprint_inputs(inputs, options)


def test_a_lost_cluster_worker_is_retried(tool, scattered, scheduler, monkeypatch):
    alone = tool.records(scattered)
    monkeypatch.setattr(workers, "fingerprint_inputs", die_once)
    assert tool.records(scattered, "--scheduler", scheduler) == alone
    assert (tool.folder / "died").exists()


def test_a_task_that_kills_every_cluster_worker_gives_an_error(tool, scheduler, monkeypatch):
    monkeypatch.setattr(workers, "fingerprint_inputs", die)
    result = tool.run("profile", CAPTURE, "--scheduler", scheduler, code=2)
    assert (result.stdout, "a worker was lost" in result.stderr) == ("", True)
