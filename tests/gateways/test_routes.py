"""A balancer that scatters conversations: the advice is sticky routing, and its prediction holds."""

from itertools import combinations

import pytest

from fixtures.spend_logs import input_tokens, read_tokens, spend_rows
from tests.support import SHARED, needs_shared

SHUFFLED, STICKY = SHARED / "gateway" / "shuffled", SHARED / "gateway" / "sticky"


def assert_sticky_routing_comes_first(summary, twins_hit_rate):
    first = summary["fixes"][0]
    assert first["name"] == "sticky_routing" and "session_affinity" in first["how"]
    assert first["hit_rate_before"] < twins_hit_rate - 0.05
    assert first["after"]["hit_rate"] == pytest.approx(twins_hit_rate, abs=0.02)


@pytest.mark.parametrize("has_sessions", [True, False])
def test_usage_time_and_route_predict_the_sticky_twin(tool, has_sessions):
    twin = spend_rows(is_sticky=True, has_sessions=has_sessions)
    summary = tool.summary(spend_rows(is_sticky=False, has_sessions=has_sessions))
    assert_sticky_routing_comes_first(summary, read_tokens(twin) / input_tokens(twin))
    assert set(tool.reasons(twin)) == {None, "cold_start"}


@needs_shared
@pytest.mark.parametrize("log", ["payload", "spend", "upstream", "client"])
def test_each_real_log_predicts_the_sticky_twin(tool, log):
    twin = tool.summary(STICKY / f"{log}.jsonl.xz")
    assert "route_changed" not in [each["code"] for each in twin["misses"]]
    assert twin["totals"]["lost_usd"] < 0.1
    assert_sticky_routing_comes_first(tool.summary(SHUFFLED / f"{log}.jsonl.xz"), twin["totals"]["hit_rate"])


@needs_shared
@pytest.mark.parametrize(
    "logs", list(combinations(["client", "otlp", "payload", "spend", "upstream"], 2)), ids="+".join
)
def test_any_two_real_logs_give_one_bill(tool, logs):
    summary = tool.summary(*(SHUFFLED / f"{log}.jsonl.xz" for log in logs))
    assert (summary["totals"]["requests"], round(summary["totals"]["cost_usd"], 2)) == (93, 2.36)
    assert [each["code"] for each in summary["misses"] if each["kind"] != "expected"] == ["route_changed"]
    assert "model_changed" not in [each["code"] for each in summary["misses"]]


def test_a_model_is_followed_across_hosts_that_spell_it_differently(tool):
    rows, twin = spend_rows(is_sticky=False), spend_rows(is_sticky=True)
    for row in (each for each in rows if each["model_id"] == "deployment-0"):
        row |= {
            "model": "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "custom_llm_provider": "bedrock",
        }
    summary = tool.summary(rows)
    assert summary["totals"]["threads"] == 6
    assert {each["code"] for each in summary["misses"]} == {"route_changed", "cold_start"}
    assert_sticky_routing_comes_first(summary, read_tokens(twin) / input_tokens(twin))


def test_nothing_gets_worse_than_a_log_that_could_not_be_judged(tool):
    blind = spend_rows(is_sticky=False)
    for row in blind:
        del row["metadata"]["additional_usage_values"]
    report = " ".join(
        tool.run("diff", tool.write(blind), tool.write(spend_rows(is_sticky=False))).stdout.split()
    )
    assert "route_changed (avoidable) unknown" in report and "reads are unknown recorded" in report
    assert "What got worse" not in report


def test_a_few_tokens_across_the_edge_of_a_block_are_no_miss(tool):
    rows = spend_rows(is_sticky=True, model="gpt-5")
    for row in rows:
        read = row["metadata"].pop("additional_usage_values")["cache_read_input_tokens"]
        details = {"prompt_tokens_details": {"cached_tokens": read // 128 * 128}}
        row["metadata"]["usage_object"] = {"prompt_tokens": row["prompt_tokens"]} | details
        row |= {"custom_llm_provider": "openai", "call_type": "acompletion"}
    assert set(tool.reasons(rows)) == {None, "cold_start"}
