"""Baselines catch growth, and only growth, however the tokens are counted."""

import json

import pytest

from fixtures.traffic import Conversation, as_lines, server_tools, text
from tests.commands.test_check import BROKEN, HEALTHY, rules
from tests.support import FIXTURES, needs_ctok, read_lines, staged

BASELINE = "--baseline", "base.json"


def grown():
    conversation = Conversation()
    conversation.tools += server_tools("forecast")
    return [conversation.request()]


def test_a_baseline_accepts_what_it_holds_and_catches_what_is_new(tool):
    baseline = "--baseline", "base.json"
    tool.run("check", BROKEN, *baseline, "--update-baseline")
    tool.run("check", BROKEN, *baseline)
    assert rules(tool, staged(Conversation(), lambda conversation: conversation.tools.pop()), *baseline) == {
        "tool_removed"
    }
    tool.run("check", tool.write([Conversation().request()]), *baseline, "--update-baseline")
    assert rules(tool, grown(), *baseline) == {"growth"}


def test_a_baseline_is_sorted_versioned_and_free_of_names(tool):
    tool.run("check", HEALTHY, "--baseline", "base.json", "--update-baseline", "--reveal", "names")
    content = (tool.folder / "base.json").read_text()
    assert content == json.dumps(json.loads(content), indent=2, sort_keys=True) + "\n"
    assert json.loads(content)["version"] == 2
    assert "stockroom" not in content


def test_updating_never_replaces_a_file_that_is_no_baseline(tool):
    path = tool.write(read_lines(HEALTHY))
    tool.run("check", path, "--baseline", path, "--update-baseline", code=2)
    assert path.read_text() == as_lines(read_lines(HEALTHY))


def test_another_key_compares_servers_in_total_and_says_so(tool, monkeypatch):
    tool.run("check", tool.write([Conversation().request()]), *BASELINE, "--update-baseline")
    monkeypatch.setenv("PREFIX_AUDIT_KEY", "a fork's")
    tool.run("check", tool.write([Conversation().request()]), *BASELINE)
    gate = tool.json("check", tool.write(grown()), *BASELINE, code=1)
    assert [each["message"].split()[0] for each in gate["violations"]] == ["mcp"]
    assert "another key" in gate["not_compared"][0]


def sized(characters, model="claude-opus-5-5", usage=None):
    """A request whose system prompt has that many bytes."""
    conversation = Conversation(model=model)
    conversation.system, conversation.messages = (
        [text(("Water each tray. " * 9000)[:characters])],
        conversation.messages[:1],
    )
    return [conversation.request(usage=usage)]


WAYS = {
    "default": ({}, ()),
    "estimate": ({}, ("--tokenizer", "estimate")),
    "letters": ({}, ("--tokenizer", "letters.json")),
    "high usage": ({"usage": (11_000, 0, 0)}, ()),
    "low usage": ({"usage": (3000, 0, 0)}, ()),
    "older vocabulary": ({"model": "claude-sonnet-4-5"}, ()),
    "other model": ({"model": "glm-4.6"}, ()),
    "names": ({}, ("--reveal", "names")),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_limit_is_the_same_however_either_side_is_counted(tool, letter_tokenizer, way):
    def check(characters, way, *arguments, code=0):
        details, options = WAYS[way]
        return tool.json(
            "check", tool.write(sized(characters, **details)), *BASELINE, *options, *arguments, code=code
        )

    for written, checked in ((way, "default"), ("default", way)):
        check(10_000, written, "--update-baseline")
        assert check(10_500, checked)["not_compared"] == []
        [growth] = check(10_501, checked, code=1)["violations"]
        assert growth["message"] == "system_total grew from 10,000 to 10,501 bytes, over the limit of 10,500."


def test_a_small_part_may_grow_by_a_line_and_a_share_can_be_given(tool):
    tool.run("check", tool.write(sized(100)), *BASELINE, "--update-baseline")
    tool.run("check", tool.write(sized(180)), *BASELINE)
    tool.run("check", tool.write(sized(181)), *BASELINE, code=1)
    tool.run("check", tool.write(sized(200)), *BASELINE, "--max-growth", 1)


def version_1(tool, capture, *options):
    """Such a baseline holds the token counts that a profile showed."""
    summary = tool.summary(capture, *options)
    totals = summary["totals"]
    stored = {
        "version": 1,
        "key_id": "00000000",
        "counter": " + ".join(totals["counters"] + ["recorded usage"] * totals["tokens_are_recorded"]),
        "tokens": {each["name"]: each["max_tokens"] for each in summary["buckets"][:4]},
        "mcp_servers": {},
        "problems": {},
    }
    tool.write(stored, "base.json")


@pytest.mark.parametrize("written", ["default", "estimate"])
@pytest.mark.parametrize("checked", ["default", "estimate", "letters", "high usage", "low usage"])
def test_version_1_is_compared_by_counting_as_it_was_counted(tool, letter_tokenizer, written, checked):
    version_1(tool, sized(10_000), *WAYS[written][1])
    details, options = WAYS[checked]
    tool.run("check", "-", *BASELINE, *options, input=as_lines(sized(10_000, **details)))
    assert rules(tool, sized(10_700, **details), *BASELINE, *options) == {"growth"}


@needs_ctok
def test_version_1_is_compared_exactly_beside_a_request_to_another_model(tool):
    version_1(tool, sized(10_000))
    tool.run(
        "check",
        tool.write([*sized(10_000), *sized(10_000, "glm-4.6")]),
        *BASELINE,
        "--allow",
        "model_changed",
    )
    assert "growth" in rules(tool, [*sized(10_700), *sized(100, "glm-4.6")], *BASELINE)


def test_version_1_allows_for_counting_error_where_its_counter_is_gone(tool):
    version_1(tool, HEALTHY)
    without_usage = [{"request": each["request"]} for each in read_lines(HEALTHY)]
    assert "growth under 50%" in tool.json("check", tool.write(without_usage), *BASELINE)["not_compared"][0]
    assert rules(tool, grown(), *BASELINE) == {"growth"}


def test_a_baseline_without_sizes_checks_nothing(tool):
    stored = {"version": 1, "key_id": "0", "counter": "", "tokens": {}, "mcp_servers": {}, "problems": {}}
    assert "no sizes" in tool.run("check", HEALTHY, "--baseline", tool.write(stored), code=2).stderr


def test_the_example_baseline_is_current(tool):
    gate = tool.json("check", HEALTHY, "--baseline", FIXTURES / "baseline.json")
    stored = json.loads((FIXTURES / "baseline.json").read_text())
    assert {each["name"]: each["value"] for each in gate["budgets"][:4]} == stored["bytes"]


def test_a_redacted_capture_is_held_to_the_same_baseline(tool):
    def redacted(capture):
        tool.run("redact", tool.write(capture), "-o", "redacted.jsonl")
        return tool.folder / "redacted.jsonl"

    budget = "--max-tokens", "mcp.stockroom=2000"
    figures = tool.json("check", HEALTHY, *BASELINE, *budget, "--update-baseline")["budgets"]
    again = tool.json("check", redacted(HEALTHY), *BASELINE, *budget)["budgets"]
    assert [each["value"] for each in again] == [each["value"] for each in figures]
    assert rules(tool, redacted(grown()), *BASELINE) == {"growth"}
    version_1(tool, HEALTHY, "--tokenizer", "estimate", "--ignore-usage")
    tool.run("check", redacted(HEALTHY), *BASELINE)
