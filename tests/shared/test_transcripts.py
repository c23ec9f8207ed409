"""Real transcripts, against totals that an independent tool agrees with."""

import statistics

import pytest

from fixtures.traffic import START
from fixtures.transcripts import Session
from prefix_audit.captures.exchange import Exchange
from tests.reading.test_transcripts import items
from tests.support import SHARED, needs_shared, read_lines

pytestmark = needs_shared


def test_the_whole_bill_has_a_cause_and_is_replayed(tool):
    result = tool.json("simulate", SHARED / "transcripts")
    totals, bill, misses = (result["summary"][name] for name in ("totals", "bill", "misses"))
    assert (totals["requests"], round(totals["cost_usd"], 2), round(sum(bill.values()), 2)) == (
        12_034,
        870.93,
        870.93,
    )
    assert (
        sum(each["lost_usd"] for each in misses if each["kind"] == "unexplained") <= 0.25 * bill["rebuilds"]
    )
    assert result["before"]["input_usd"] == pytest.approx(870.93 - bill["output"], abs=0.01)
    assert totals["reads_within_2_percent"] > 0.98 * totals["recorded_reads"]


def test_a_lifetime_is_replayed_alike_with_bodies_and_without(tool):
    lines = [
        each
        for each in read_lines(SHARED / "recorded" / "long_session.jsonl.xz")
        if "count_tokens" not in each["request"]["url"]
    ]
    for number, line in enumerate(lines):
        line["request"]["timestamp"] = START + 10 * number + 900 * (number // 7)
        line["response"] = {
            "status_code": 200,
            "body": {"id": f"msg_{number:020}", "type": "message", "content": []},
        }
    for record in tool.records(lines, "--provider", "anthropic"):
        # Each request is given the usage that the cache model predicts for it.
        total, read = record["tokens"]["total_input"], record["cache"]["expected_read_tokens"]
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": total - read,
        }
        lines[record["source"]["line"] - 1]["response"]["body"]["usage"] = usage
    session = Session()
    for line in lines:
        session.time = line["request"]["timestamp"]
        message = line["response"]["body"] | {"role": "assistant", "model": line["request"]["body"]["model"]}
        session.prompt().row("assistant", message=message)
    savings = [
        next(
            each["saved_usd"]
            for each in tool.json("simulate", path, "--provider", "anthropic")["scenarios"]
            if each["name"] == "ttl_1h"
        )
        for path in (tool.write(lines), session.write(tool.folder / "projects"))
    ]
    assert savings[0] > 1
    assert savings[1] == pytest.approx(savings[0], rel=0.02)


def test_the_sizes_of_contents_follow_the_growth_of_usage():
    found = items(*sorted((SHARED / "transcripts" / "spotter").glob("*.xz")))
    assert all(isinstance(each, Exchange) for each in found)
    totals = {each.reply.id: each.reply.usage.total for each in found}
    ratios = [
        sum(content.size for content in each.contents) / growth
        for each in found
        if each.parent_id and (growth := totals[each.reply.id] - totals[each.parent_id]) > 1000
    ]
    # Code and English take two to four bytes a token.
    lower, _, upper = statistics.quantiles(ratios)
    assert 2 < lower < upper < 4
