"""Whose the bill is: groups, and their counters for Prometheus."""

from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fixtures.spend_logs import input_tokens, read_tokens, spend_rows
from tests.support import FIXTURES

ROWS = spend_rows(is_sticky=False, turns=5)
FIELDS = {
    "team": "user_api_key_team_alias",
    "user": "user_api_key_user_id",
    "key": "user_api_key_alias",
    "metadata.bench": "bench",
}


@pytest.mark.parametrize("by", FIELDS)
def test_groups_part_the_bill_and_change_no_verdict(tool, by):
    summary = tool.summary(ROWS, "--by", by, "--reveal", "names")
    groups = summary["groups"]
    assert {each[by]: each["requests"] for each in groups} == Counter(
        row["metadata"][FIELDS[by]] for row in ROWS
    )
    assert sum(each["cost_usd"] for each in groups) == pytest.approx(summary["totals"]["cost_usd"], abs=1e-5)
    assert tool.reasons(ROWS, "--by", by) == tool.reasons(ROWS)
    assert all(each[by].startswith("hmac:") for each in tool.summary(ROWS, "--by", by)["groups"])


def test_routes_are_grouped_by_hmac_and_named_on_request(tool):
    groups = tool.summary(ROWS, "--by", "route", "--reveal", "names")["groups"]
    assert {each["route_name"]: each["requests"] for each in groups} == Counter(
        row["model_id"] for row in ROWS
    )
    assert all(each["route"].startswith("hmac") for each in groups)


def test_a_credential_is_never_revealed(tool):
    groups = tool.summary(ROWS, "--by", "api_key", "--reveal", "names")["groups"]
    assert len(groups) == 6 and all(each["api_key"].startswith("hmac:") for each in groups)


def counters(tool, capture, *arguments):
    output = tool.run("profile", tool.write(capture), *arguments, "--format", "prometheus").stdout
    families = list(text_string_to_metric_families(output))
    assert {each.type for each in families} == {"counter"}
    return {each.name.removeprefix("prefix_audit_"): each.samples for each in families}


def total(samples, **labels):
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def test_counters_hold_each_teams_tokens_dollars_and_misses(tool):
    found, summary = counters(tool, ROWS, "--by", "team", "--allow-name", "pots"), tool.summary(ROWS)
    own = [row for row in ROWS if row["metadata"][FIELDS["team"]] == "pots"]
    assert total(found["input_tokens"], team="pots", basis="recorded") == input_tokens(own)
    assert total(found["cache_read_tokens"], team="pots", model=own[0]["model"]) == read_tokens(own)
    assert total(found["requests"]) == len(ROWS) and "beds" not in str(found)
    assert total(found["cost_dollars"]) == pytest.approx(summary["totals"]["cost_usd"], abs=1e-5)
    moved = next(each for each in summary["misses"] if each["code"] == "route_changed")
    assert total(found["misses"], cause="route_changed") == moved["requests"]
    assert total(found["lost_dollars"], cause="route_changed") == pytest.approx(moved["lost_usd"], abs=1e-5)


def test_what_is_unknown_has_no_sample(tool):
    found = counters(tool, spend_rows(is_sticky=False, turns=2, model="house-model"))
    assert found["cost_dollars"] == found["lost_dollars"] == []
    assert total(found["unpriced_requests"]) == 12 and "house" not in str(found)


@pytest.mark.parametrize(("by", "label"), [("metadata.bench", "metadata_bench"), ("class", "field_class")])
def test_any_field_and_value_make_a_valid_label(tool, by, label):
    value = 'a"} 1 \\ b'
    rows = [row | {"class": value, "metadata": row["metadata"] | {"bench": value}} for row in ROWS]
    assert total(counters(tool, rows, "--by", by, "--reveal", "names")["requests"], **{label: value}) == len(
        ROWS
    )


def test_content_has_a_counter_of_its_own(tool):
    groups = tool.summary(FIXTURES / "healthy.jsonl", "--by", "content")["groups"]
    found = counters(tool, FIXTURES / "healthy.jsonl", "--by", "content")["content_dollars"]
    assert total(found) == pytest.approx(sum(each["cost_usd"] for each in groups)) and len(found) > 3


def test_a_nightly_file_is_replaced(tool):
    for _ in range(2):
        tool.run("profile", tool.write(ROWS), "-o", "audit.prom")
    assert (tool.folder / "audit.prom").read_text().startswith("# HELP prefix_audit_")
