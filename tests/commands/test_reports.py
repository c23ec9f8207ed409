"""Output formats and terminal habits."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import jsonschema
import polars as pl
import pytest

from fixtures.traffic import Conversation, as_lines
from prefix_audit import __version__
from prefix_audit.codes import CAUSES, FINDINGS
from tests.reading import test_formats as formats
from tests.support import FIXTURES, PROGRAM, PROJECT, read_lines, run_process, staged

CAPTURE = FIXTURES / "captures.jsonl"


def test_the_fixture_shows_the_bill_and_the_advice_before_its_staged_misses(tool):
    tool.write(CAPTURE.read_text(), "captures.jsonl")
    lines = tool.run("profile", "captures.jsonl").stdout.splitlines()
    assert lines.index("The bill") < lines.index("What to change (each replayed alone)") < 20
    assert max(map(len, lines)) <= 80
    reasons = {each["source"]["line"]: each["cache"]["miss_reason"] for each in tool.records(CAPTURE)}
    assert {line: reason for line, reason in reasons.items() if reason not in (None, "cold_start")} == {
        9: "tool_added",
        11: "ttl_expired",
        **dict.fromkeys((14, 15, 16), "dynamic_system_value"),
        **dict.fromkeys((18, 19), "tool_order_changed"),
    }


def test_totals_equal_the_captures_own(tool):
    usages = [
        each["response"]["body"]["usage"]
        for each in read_lines(CAPTURE)
        if each["response"]["status_code"] == 200
    ]
    uncached, written, read, output = (sum(each[name] for each in usages) for name in usages[0])
    totals = tool.summary(CAPTURE)["totals"]
    assert totals["hit_rate"] == pytest.approx(read / (uncached + written + read), abs=1e-4)
    # Opus 5.5's prices in dollars a million.
    assert totals["cost_usd"] == pytest.approx(
        (4 * uncached + 5 * written + 0.2 * read + 20 * output) / 1e6, abs=1e-5
    )


def test_the_share_of_400s(tool):
    conversation = Conversation()
    capture = [
        conversation.request(status=400),
        conversation.request(status=529),
        conversation.request(),
        conversation.call().request(),
    ]
    assert tool.summary(capture)["totals"]["refused_rate"] == 0.25


def test_turns_lists_every_request(tool):
    assert (
        len(
            tool.run("profile", CAPTURE, "--turns")
            .stdout.partition("verdict\n")[2]
            .partition("\n\n")[0]
            .splitlines()
        )
        == 19
    )


@pytest.mark.parametrize(
    ("format", "schema"), [("jsonl", "profile-record"), ("telemetry", "telemetry-event")]
)
def test_output_fits_the_published_schemas(tool, format, schema):
    validator = jsonschema.Draft202012Validator(
        json.loads((PROJECT / "docs" / "schemas" / f"{schema}.json").read_text())
    )
    captures = CAPTURE, FIXTURES / "turn1.json", tool.write(formats.transcript([(0, 5000, 0, {})]))
    lines = tool.run("profile", *captures, "--format", format).stdout.splitlines()
    assert len(lines) == 21
    for line in lines:
        validator.validate(json.loads(line))


def test_telemetry_has_the_specs_names(tool):
    event = json.loads(tool.run("profile", CAPTURE, "--format", "telemetry").stdout.splitlines()[8])
    assert set(event) >= {
        "requestId",
        "provider",
        "model",
        "tokenizer",
        "segments",
        "diff",
        "cache",
        "adapter",
    }
    assert (event["cache"]["missReason"], event["cache"]["actualHit"], event["cache"]["readTokens"]) == (
        "tool_added",
        False,
        0,
    )
    assert set(event["diff"]) == {"changedSegments", "churnTokens", "churnRatio"}


@pytest.mark.parametrize("format", ["json", "telemetry", "csv", "parquet", "html"])
def test_the_same_input_and_key_give_the_same_bytes(format):
    one, other = (
        run_process(
            "profile",
            CAPTURE,
            "--format",
            format,
            env=os.environ | {"PYTHONHASHSEED": seed, "PREFIX_AUDIT_JOBS": seed},
        )
        for seed in "12"
    )
    assert one.stdout == other.stdout != b""


def test_tables_take_their_format_from_the_extension(tool):
    tool.run("profile", CAPTURE, "-o", "requests.csv")
    tool.run("profile", CAPTURE, "-o", "segments.parquet", "--table", "segments")
    requests, segments = pl.read_csv("requests.csv"), pl.read_parquet("segments.parquet")
    assert (
        segments.group_by("line").agg(pl.sum("tokens")).sort("line")["tokens"].to_list()
        == requests["total_input"].to_list()
    )
    assert requests["schema_version"].unique().to_list() == [1]
    assert requests.filter(pl.col("failed"))["read_tokens"].to_list() == [None]


@pytest.mark.parametrize(
    ("by", "sizes"),
    [
        ("session", [3, 4, 12]),
        ("model", [19]),
        ("day", [19]),
        ("client-version", [19]),
        ("cause", [1, 1, 2, 3, 4, 8]),
    ],
)
def test_groups(tool, by, sizes):
    assert sorted(each["requests"] for each in tool.summary(CAPTURE, "--by", by)["groups"]) == sizes


def test_filters_narrow_the_report_and_not_the_replay(tool):
    assert tool.reasons(CAPTURE, "--since", "2027-01-04T11:00:10Z") == ["tool_order_changed"] * 2
    assert len(tool.records(CAPTURE, "--session", Conversation(name="scripted").session)) == 4
    assert len(tool.records(CAPTURE, "--until", "2027-01-04T10:00", "--model", "opus")) == 12
    tool.run("profile", CAPTURE, "--model", "haiku", code=2)


def test_diff_of_the_fixture_turns(tool):
    result = tool.diff(FIXTURES / "turn1.json", FIXTURES / "turn2.json", "--reveal", "names")
    [change] = result["changes"]
    assert change["metadata"]["fields"] == [{"path": "input_schema.properties.bench", "change": "added"}]
    assert (result["miss_reason"], result["first_change"]["path"], result["cured_by_stabilizing"]) == (
        "tool_changed",
        "tools[6]",
        False,
    )
    assert result["token_delta"] == change["token_delta"] + result["appended_tokens"]


@pytest.mark.parametrize(
    ("lines", "code"), [((1, 2), 0), ((1, 1), 0), ((8, 9), 1), ((17, 18), 1), ((1, 99), 2)]
)
def test_diff_exit_codes(tool, lines, code):
    tool.run("diff", *(f"{CAPTURE}:{line}" for line in lines), "--exit-code", code=code)


def test_diff_of_whole_captures(tool):
    output = tool.run("diff", FIXTURES / "healthy.jsonl", CAPTURE, "--exit-code", code=1).stdout
    assert all(
        title in output
        for title in ("hit rate", "refused (400)", "first token", "cost", "stability score", "MCP")
    )
    assert "tool_order_changed" in output.partition("What got worse")[2]
    tool.run("diff", CAPTURE, CAPTURE, "--exit-code")


def test_explain_knows_every_code(tool):
    listing = tool.run("explain").stdout
    for code in (*CAUSES, *FINDINGS):
        assert code in listing
        assert "Fix: " in tool.run("explain", code).stdout
    assert "did you mean ttl_expired" in tool.run("explain", "ttl_expird", code=2).stderr


def test_help_is_light_and_has_examples():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "profile", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"polars", "tokenizers", "ctok", "genai_prices", "deepdiff"})
    assert "prefix-audit profile captures.jsonl" in result.stdout


@pytest.mark.parametrize(
    ("option", "value", "is_loaded"), [("--format", "json", False), ("--jobs", "1", True)]
)
def test_only_a_value_that_needs_converting_loads_pydantic(monkeypatch, option, value, is_loaded):
    monkeypatch.delenv("PREFIX_AUDIT_JOBS")
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "profile", CAPTURE, option, value]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ("pydantic" in result.stderr) == is_loaded


def test_version_and_completion(tool):
    assert tool.run("--version").stdout == f"prefix-audit {__version__}\n"
    words = {"_PREFIX_AUDIT_COMPLETE": "complete_bash", "COMP_WORDS": "prefix-audit prof", "COMP_CWORD": "1"}
    assert run_process(env=os.environ | words).stdout.split() == [b"profile"]


def at_a_terminal(*arguments, **environment):
    leader, follower = pty.openpty()
    with subprocess.Popen(
        [*PROGRAM, *arguments],
        stdout=follower,
        stderr=follower,
        env=os.environ | {"TERM": "xterm"} | environment,
    ):
        os.close(follower)
        output = b""
        with suppress(OSError):
            while chunk := os.read(leader, 65536):
                output += chunk
    os.close(leader)
    return output


def test_colour_at_a_terminal_unless_no_color_is_set():
    assert b"\x1b[36m" in at_a_terminal("profile", CAPTURE)
    assert b"\x1b[36m" not in at_a_terminal("profile", CAPTURE, NO_COLOR="1")


def test_long_work_shows_progress_only_at_a_terminal(tool):
    for number in range(200):
        tool.write(as_lines(staged(Conversation(), lambda conversation: None)[:1]), f"logs/{number}.jsonl")
    assert b"Reading" in at_a_terminal("profile", "logs")
    assert tool.run("profile", "logs").stderr == ""


@pytest.mark.parametrize(("flags", "estimates"), [((), 0), (("--ignore-usage",), 3)])
def test_a_group_marks_its_estimates(tool, flags, estimates):
    report = tool.run("profile", FIXTURES / "captures.jsonl", "--by", "model", *flags).stdout
    row = next(line for line in report.splitlines() if line.startswith("claude-opus"))
    assert row.count("~") == estimates


def test_a_capture_of_failed_attempts_is_not_declared_free_of_misses(tool):
    capture = tool.write([Conversation().request(status=529)])
    assert "Avoidable misses" not in tool.run("profile", capture).stdout
