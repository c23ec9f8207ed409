"""The CI gate."""

import gzip
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from fixtures.traffic import Conversation, as_lines, server_tools
from tests.support import FIXTURES, read_lines, staged

HEALTHY, BROKEN = FIXTURES / "healthy.jsonl", FIXTURES / "captures.jsonl"
BROKEN_RULES = {"tool_order_changed", "tool_added", "dynamic_system_value"}


def rules(tool, capture, *arguments, code=1):
    return {
        each["rule"] for each in tool.json("check", tool.write(capture), *arguments, code=code)["violations"]
    }


def test_exit_0_on_a_healthy_capture(tool):
    assert "passed" in tool.run("check", HEALTHY).stdout


def test_exit_1_on_avoidable_misses(tool):
    assert rules(tool, BROKEN) == BROKEN_RULES


def test_exit_1_on_a_request_that_the_target_would_refuse(tool):
    assert rules(tool, [Conversation(model="claude-sonnet-4-5").request()]) == {"illegal_role"}


@pytest.mark.parametrize("content", ["", HEALTHY.read_text() + "{oops\n"], ids=["empty", "partly unreadable"])
def test_exit_2_on_an_unusable_capture(tool, content):
    assert "passed" not in tool.run("check", tool.write(content), code=2).stdout


def test_expected_misses_fail_only_when_asked(tool):
    capture = staged(Conversation(), lambda talk: None, after=900)
    assert rules(tool, capture, code=0) == set()
    assert rules(tool, capture, "--fail-on", "ttl_expired") == {"ttl_expired"}
    assert rules(tool, BROKEN, "--allow", "tool_added,tool_order_changed") == {"dynamic_system_value"}


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        (["--min-hit-rate", "0.9"], "min_hit_rate"),
        (["--max-tokens", "tools=1000"], "max_tokens"),
        (["--max-tokens", "mcp.stockroom=500"], "max_tokens"),
        (["--max-tokens", "mcp.*=500"], "max_tokens"),
    ],
)
def test_budgets(tool, arguments, rule):
    assert rules(tool, HEALTHY, *arguments) == {rule}
    tool.run(
        "check", HEALTHY, "--min-hit-rate", 0.8, "--min-score", 100, "--max-tokens", "mcp.stockroom=2000"
    )


@pytest.mark.parametrize(
    ("name", "table"), [("prefix-audit.toml", "check"), ("pyproject.toml", "tool.prefix-audit.check")]
)
def test_budgets_come_from_a_file_and_flags_outrank_it(tool, name, table):
    tool.write(f"[{table}]\nmin-score = 99\nallow = {list(BROKEN_RULES)}\n", name)
    assert rules(tool, BROKEN) == {"min_score"}
    tool.run("check", BROKEN, "--min-score", 90)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("[check]\nmin_scor = 1", "min_scor"),
        ("[check]\nallow = ['tool_aded']", "tool_aded"),
        ("[check.max_tokens]\ntols = 1", "tols"),
        ("[providers.vllm]\nblok = 1", "blok"),
    ],
)
def test_a_misspelt_key_is_named(tool, content, named):
    tool.write(content, "prefix-audit.toml")
    assert named in tool.run("check", HEALTHY, code=2).stderr


def grown():
    talk = Conversation()
    talk.tools += server_tools("forecast")
    return [talk.request()]


def test_a_baseline_accepts_what_it_holds_and_catches_what_is_new(tool):
    baseline = "--baseline", "base.json"
    tool.run("check", BROKEN, *baseline, "--update-baseline")
    tool.run("check", BROKEN, *baseline)
    assert rules(tool, staged(Conversation(), lambda talk: talk.tools.pop()), *baseline) == {"tool_removed"}
    tool.run("check", tool.write([Conversation().request()]), *baseline, "--update-baseline")
    assert rules(tool, grown(), *baseline) == {"growth"}


def test_a_baseline_is_sorted_versioned_and_free_of_names(tool):
    tool.run("check", HEALTHY, "--baseline", "base.json", "--update-baseline", "--reveal", "names")
    content = (tool.folder / "base.json").read_text()
    assert content == json.dumps(json.loads(content), indent=2, sort_keys=True) + "\n"
    assert json.loads(content)["version"] == 1
    assert "stockroom" not in content


def test_a_version_1_baseline_still_opens(tool):
    stored = {
        "version": 1,
        "key_id": "00000000",
        "counter": "estimate",
        "tokens": {"tools": 100},
        "mcp_servers": {},
        "problems": {},
    }
    arguments = "--baseline", tool.write(stored), "--tokenizer", "estimate", "--ignore-usage"
    assert "tools grew from 100 to" in tool.run("check", HEALTHY, *arguments, code=1).stdout


def test_another_key_or_counter_compares_what_it_can_and_says_so(tool, monkeypatch, letter_tokenizer):
    baseline = "--baseline", "base.json"
    tool.run("check", tool.write([Conversation().request()]), *baseline, "--update-baseline")
    monkeypatch.setenv("PREFIX_AUDIT_KEY", "a fork's")
    gate = tool.json("check", tool.write(grown()), *baseline, code=1)
    assert [each["message"].split()[0] for each in gate["violations"]] == ["mcp"]
    assert "another key" in gate["not_compared"][0]
    assert (
        "not checked"
        in tool.json("check", tool.write(grown()), *baseline, "--tokenizer", letter_tokenizer)[
            "not_compared"
        ][0]
    )


def test_updating_never_replaces_a_file_that_is_no_baseline(tool):
    path = tool.write(read_lines(HEALTHY))
    tool.run("check", path, "--baseline", path, "--update-baseline", code=2)
    assert path.read_text() == as_lines(read_lines(HEALTHY))


@pytest.mark.skipif(not os.environ.get("SARIF_SCHEMA"), reason="needs the SARIF 2.1.0 schema (SARIF_SCHEMA)")
def test_sarif_is_valid(tool):
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    for capture in (HEALTHY, tool.write(BROKEN.read_text() + "{\n")):
        jsonschema.validate(
            json.loads(tool.run("check", capture, "--format", "sarif", code=None).stdout), schema
        )


def test_each_ci_format_carries_every_violation(tool):
    def output(format):
        return tool.run(
            "check", tool.write(BROKEN.read_text(), "a,b.jsonl").name, "--format", format, code=1
        ).stdout

    assert {each["ruleId"] for each in json.loads(output("sarif"))["runs"][0]["results"]} == BROKEN_RULES
    assert {
        case.get("name") for case in ElementTree.fromstring(output("junit")).findall(".//testcase[failure]")
    } == BROKEN_RULES
    assert "::error file=a%2Cb.jsonl,line=9,title=tool_added::" in output("github")
    assert all(f"`{rule}`" in output("markdown") for rule in BROKEN_RULES)


def test_a_400_fails_unless_a_retry_got_past_it(tool):
    talk = Conversation()
    capture = [talk.request(), talk.call().request(status=400, error="prompt is too long")]
    assert rules(tool, capture) == {"refused"}
    assert rules(tool, [*capture, talk.request()], code=0) == set()


@pytest.mark.parametrize(
    ("name", "content"),
    [("old.log.2.gz", gzip.compress(HEALTHY.read_bytes())[:60]), ("odd.jsonl", b'{"a":1}\n')],
    ids=["cut off", "unknown"],
)
def test_a_broken_capture_in_a_folder_exits_2_and_a_saved_report_does_not(tool, name, content):
    tool.write(HEALTHY.read_text(), "logs/good.jsonl")
    for report in ("logs/report.json", "logs/report.jsonl"):
        tool.run("profile", HEALTHY, "-o", report)
    tool.run("check", "logs")
    tool.write(content, f"logs/{name}")
    tool.run("check", "logs", code=2)
