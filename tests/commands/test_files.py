"""An output replaces only an earlier output of its kind, and an ended run leaves nothing behind."""

import json
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

from fixtures.traffic import Conversation, as_lines
from prefix_audit.reports import WRITERS
from tests.support import FIXTURES, PROGRAM

CAPTURE, HEALTHY = FIXTURES / "captures.jsonl", FIXTURES / "healthy.jsonl"
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
RUNS = [
    (command, format, inputs)
    for command, formats in WRITERS.items()
    for format in formats
    for inputs in {
        "diff": [(CAPTURE, HEALTHY), (FIXTURES / "turn1.json", FIXTURES / "turn2.json")],
        "check": [(CAPTURE,), (HEALTHY,)],
    }.get(command, [(HEALTHY,)])
]
OTHERS = {
    "capture": HEALTHY.read_text(),
    "bare bodies": as_lines([BODY, BODY]),
    "baseline": (FIXTURES / "baseline.json").read_text(),
    "note": "prefix-audit: ideas for Monday\n\n3 requests in the queue\n",
    "page": "<!doctype html>\n<title>Shop</title>",
    "sheet": "name,cost\npots,3\n",
    "test results": '<?xml version="1.0"?>\n<testsuites><testsuite name="pytest"/></testsuites>',
    "metrics": "# HELP node_load1 Load.\n",
}


@pytest.mark.parametrize(("command", "format", "inputs"), RUNS)
def test_a_rerun_replaces_its_own_report(tool, command, format, inputs):
    path = tool.write("", "out")
    for _ in range(2):
        before = path.stat().st_ino
        result = tool.run(
            command, *inputs, "--tokenizer", "estimate", "--format", format, "-o", path, code=None
        )
        assert result.exit_code in (0, 1), result.stderr
        assert path.stat().st_ino != before


@pytest.mark.parametrize(
    "opening",
    [
        "19 requests in 4 threads, with 1 failed attempt\n",
        "The model reproduces 11 of 14 recorded reads.\n19 requests in 4 threads\n",
        "Before\n1 request in 1 thread\n",
        "a.json:1 -> b.json:1\nProvider: anthropic\n",
    ],
)
def test_the_first_releases_reports_are_replaced(tool, opening):
    path = tool.write(opening, "report.txt")
    tool.run("profile", HEALTHY, "-o", path)
    assert not path.read_text().startswith(opening)


@pytest.mark.parametrize("content", OTHERS.values(), ids=OTHERS)
def test_no_output_replaces_another_kind_of_file(tool, content):
    path = tool.write(content, "kept")
    runs = [(command, *inputs, "--format", format, "-o") for command, format, inputs in RUNS]
    for run in [*runs, *(("stabilize", HEALTHY, "--to", "vllm", flag) for flag in ("-o", "--audit"))]:
        assert "would be overwritten" in tool.run(*run, path, code=2).stderr
        assert path.read_text() == content


def test_another_programs_parquet_is_kept(tool):
    pl.DataFrame({"pots": [3]}).write_parquet("stock.parquet")
    tool.run("profile", HEALTHY, "-o", "stock.parquet", code=2)
    assert pl.read_parquet("stock.parquet").columns == ["pots"]


def test_a_report_may_lie_in_the_folder_that_it_is_about(tool):
    tool.write(HEALTHY.read_text(), "logs/a.jsonl")
    for _ in range(2):
        tool.run("profile", "logs", "-o", "logs/report.json")
    assert json.loads(Path("logs/report.json").read_text())["summary"]["totals"]["requests"] == 6


def stabilize(tool, capture, *arguments, code=0):
    return tool.run(
        "stabilize", tool.write(capture), "--to", "vllm", "-o", "out.jsonl", *arguments, code=code
    )


def test_a_rerun_of_stabilize_leaves_no_stale_audit_file(tool):
    beside = Path("out.jsonl.audit")
    stabilize(tool, HEALTHY)
    stabilize(tool, [BODY])
    assert json.loads(beside.read_text())["attribution"] == []
    for _ in range(2):
        stabilize(tool, HEALTHY, "--audit", "elsewhere")
    assert not beside.exists()


def test_an_audit_file_vouches_only_for_the_requests_that_it_describes(tool):
    stabilize(tool, [BODY])
    path = tool.write([BODY | {"model": "another"}], "out.jsonl")
    stabilize(tool, HEALTHY, code=2)
    assert "another" in path.read_text()


def test_the_first_releases_audit_records_vouch_too(tool):
    path = tool.write([BODY], "out.jsonl")
    tool.write('{"version":1,"key_id":"ab12","source":{"file":"a","line":1}}\n', "out.jsonl.audit")
    stabilize(tool, HEALTHY)
    assert len(path.read_text().splitlines()) == 6


def test_stabilize_counts_repeats_and_keeps_different_ids(tool):
    first = Conversation().request()
    first["response"]["headers"] = {}
    first["response"]["body"]["id"] = "msg_01aaaaaaaaaaaaaaaaaaaa"
    other = json.loads(json.dumps(first).replace("msg_01a", "msg_01b"))
    later_copy = first | {"request": first["request"] | {"timestamp": first["request"]["timestamp"] + 5}}
    result = stabilize(tool, [first, other, later_copy, BODY, BODY])
    assert len(Path("out.jsonl").read_text().splitlines()) == 4
    assert "left out: 1 repeated request" in result.stderr


def test_a_large_integer_survives_stabilize(tool):
    number = 10**20 + 7
    stabilize(tool, [BODY | {"tools": [{"name": "count", "input_schema": {"maximum": number}}]}])
    assert f'"maximum":{number}' in Path("out.jsonl").read_text()


def test_stabilize_moves_a_line_that_is_named(tool):
    stabilize(tool, [BODY | {"system": "Be brief.\nPots left: nine"}], "--dynamic-line", "^Pots left")
    body = json.loads(Path("out.jsonl").read_text())
    assert "Pots left" in json.dumps(body["messages"])
    assert "Pots left" not in json.dumps(body["system"])


@pytest.mark.parametrize(
    ("argument", "name", "code", "lines"),
    [("logs/a.jsonl", "a.jsonl", 2, 6), ("logs", "a.jsonl", 2, 6), ("logs", "z.jsonl", 0, 6)],
)
def test_stabilize_does_not_feed_on_its_own_output(tool, argument, name, code, lines):
    path = tool.write(HEALTHY.read_text(), "logs/a.jsonl").with_name(name)
    with path.open("ab") as output:
        result = subprocess.run([*PROGRAM, "stabilize", argument, "--to", "vllm"], stdout=output, timeout=60)
    assert (result.returncode, len(path.read_text().splitlines())) == (code, lines)


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_unfinished_file(tool, number):
    with subprocess.Popen(
        [*PROGRAM, "stabilize", "-", "--to", "vllm", "-o", "out.jsonl"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: list(tool.folder.glob(".out*")))
        process.send_signal(number)
        assert process.wait(60) == -number
    assert not list(tool.folder.glob("*out*"))


def test_a_signal_ends_the_workers(tool):
    psutil = pytest.importorskip("psutil")
    path = tool.write(as_lines([BODY]) * 300_000)
    with subprocess.Popen([*PROGRAM, "profile", path, "--jobs", "2"], stdout=subprocess.PIPE) as process:
        wait_for(
            lambda: sum(each.cpu_times().user for each in psutil.Process(process.pid).children(True)) > 0.1
        )
        process.terminate()
        # The pipe closes only when the last worker that inherited it has ended.
        assert process.communicate(timeout=60)[0] == b""
    assert process.returncode == -signal.SIGTERM
