"""Another agent's conversations with hosted models. The rules were developed on the first run of each."""

from collections import Counter

import pytest

from tests.support import SHARED, needs_shared

pytestmark = needs_shared
DEVELOPMENT, HELD_OUT = RUNS = "88831a1b0", "ffff334d1"


def summary(tool, model, run):
    return tool.summary(SHARED / "provider" / "crush" / f"{model}.{run}.jsonl.xz")


@pytest.mark.parametrize(
    ("model", "run"), [("openai-gpt-5", DEVELOPMENT), ("openai-gpt-5", HELD_OUT), ("zai-glm4.6", HELD_OUT)]
)
def test_nine_reads_in_ten_are_predicted_within_two_percent(tool, model, run):
    totals = summary(tool, model, run)["totals"]
    assert totals["reads_within_2_percent"] >= 0.9 * totals["recorded_reads"] > 12


def test_where_glm_loses_an_intact_prefix_the_miss_is_reported_and_no_rule_is_made_up(tool):
    result = summary(tool, "zai-glm4.6", DEVELOPMENT)
    lost = sum(each["requests"] for each in result["misses"] if each["code"] == "provider_side")
    assert result["totals"]["reads_within_2_percent"] + lost == result["totals"]["recorded_reads"]
    assert (lost, result["learned"]) == (3, [])


@pytest.mark.parametrize("run", RUNS)
def test_gpt_5_is_found_to_put_the_system_prompt_first(tool, run):
    assert [each["rules"] for each in summary(tool, "openai-gpt-5", run)["learned"]] == [
        {"tools_first": False}
    ]


@pytest.mark.parametrize("run", RUNS)
def test_a_kimi_miss_after_a_change_of_upstream_is_put_down_to_it(tool, run):
    records = tool.records(SHARED / "provider" / "crush" / f"openrouter-kimi-k2.{run}.jsonl.xz")
    routes = {each["source"]["line"]: each["route"] for each in records}
    misses = Counter(
        (each["route"] != routes[each["previous"]["line"]], each["cache"]["miss_reason"])
        for each in records
        if each["previous"] and each["cache"]["miss_reason"]
    )
    assert misses == (
        {(True, "route_changed"): 14, (False, "provider_side"): 1} if run == DEVELOPMENT else {}
    )
