"""Real Claude Code requests with one staged cause a file.

The expected codes are model-labelled, from truth.json and the provider's documented rules.
"""

import json

import pytest

from tests.support import SHARED, needs_shared, read_lines

pytestmark = needs_shared
RECORDED = SHARED / "recorded"
SCENARIOS = json.loads((RECORDED / "truth.json").read_text())["scenarios"] if RECORDED.is_dir() else {}

# By the request's index. Every other follow-up hits, and every other first request is a cold start.
EXPECTED = {
    "append_system_volatile": dict.fromkeys((2, 4), "dynamic_system_value"),
    "caching_disabled": dict.fromkeys((1, 2, 3), "no_breakpoint"),
    "claude_md_new_session": {2: "project_context_changed"},
    "claude_md_resume_v2.1.119": {4: "project_context_changed"},
    "compact": {11: "compaction"},
    "date_new_session": {2: "environment_changed"},
    "date_new_session_v2.0.30": {5: "environment_changed"},
    "error_400_signature": {4: "thinking_dropped"},
    "gateway_hint_headers": {7: "compaction"},
    "git_status_new_session": {2: "environment_changed"},
    "git_status_resume_v2.1.119": {4: "environment_changed"},
    "hook_timestamp": {2: "injected_context_changed"},
    "idle_gap": {2: "ttl_expired"},
    "interactive": {43: "compaction", 46: "environment_changed"},
    "mcp_added": {2: "tool_added"},
    "mcp_added_new_session": {2: "tool_added"},
    "mcp_order_shuffled": {2: None},
    "mcp_order_shuffled_v2.1.63": {2: "tool_order_changed"},
    "mcp_schema_changed_v2.1.119": {4: "tool_changed"},
    "mcp_schema_key_order": {2: "key_order_changed"},
    "model_switch": {2: "model_changed"},
    "resume_v2.1.63": dict.fromkeys((4, 7), "injected_context_changed"),
    "skill_added_new_session": {2: "injected_context_changed"},
    "thinking_change": dict.fromkeys((2, 4), "parameter_changed"),
    "two_sessions_same_prompt": {2: None},
    "version_upgrade": {3: "tool_changed"},
}


def inference_requests(name):
    return [
        each for each in SCENARIOS[name]["requests"] if each["kind"] not in ("count_tokens", "non_message")
    ]


def predecessor_of(record):
    return record["previous"] and record["previous"]["line"] - 1


@pytest.mark.parametrize("name", SCENARIOS)
def test_predecessors_and_causes(tool, name):
    records = tool.records(RECORDED / SCENARIOS[name]["file"], "--provider", "anthropic")
    for record, truth in zip(records, inference_requests(name), strict=True):
        cache, index = record["cache"], truth["index"]
        assert (record["source"]["line"] - 1, predecessor_of(record)) == (index, truth.get("predecessor"))
        assert not [each for each in record["findings"] if each["severity"] == "error"]
        if truth["thread"] == "side":
            assert cache["miss_reason"] in ("cold_start", "below_minimum")
        else:
            usual = "cold_start" if truth["predecessor"] is None and truth["status"] == 200 else None
            assert cache["miss_reason"] == EXPECTED.get(name, {}).get(index, usual), index
        if cache["first_change"] and cache["first_change"]["segment"]:
            assert cache["first_change"]["path"].startswith(truth["first_difference"])


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "long_session"])
def test_predecessors_without_sessions_times_or_responses(tool, name):
    capture = read_lines(RECORDED / SCENARIOS[name]["file"])
    for record in capture:
        request = record["request"]
        (request.get("body") or {}).pop("metadata", None)
        record["request"] = {key: request.get(key) for key in ("method", "url", "body")}
        record["response"] = {"status_code": record["response"]["status_code"]}
    records = tool.records(capture, "--tokenizer", "estimate")
    assert list(map(predecessor_of, records)) == [
        each.get("predecessor") for each in inference_requests(name)
    ]
