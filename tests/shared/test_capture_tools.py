"""Each capture tool's file against its twin: the same traffic as the server saw it."""

import pytest

from tests.support import SHARED, needs_shared

pytestmark = needs_shared
FORMATS = SHARED / "formats"
PREFIX = ("system_total", "project_context_total", "tools", "mcp")
EVERYTHING = (*PREFIX, "task_state", "live_window", "dynamic_uncacheable")
TWINS = [
    *(
        (f"claude-tap/{name}", "claude-tap/seen_by_server.jsonl", EVERYTHING)
        for name in ("trace.jsonl", "export-full.json", "export.ctap.json")
    ),
    ("claude-trace/log-2027-01-02-13-34-38.jsonl", "claude-trace/seen_by_server.jsonl", EVERYTHING),
    ("mitmproxy/session.har", "mitmproxy/seen_by_server.jsonl", EVERYTHING),
    # Thinking text is redacted.
    ("otel-raw-bodies", "../recorded/otel_raw_bodies.jsonl.xz", PREFIX),
    *(
        (f"claude-code-transcript/{name}", f"../recorded/{name}.jsonl.xz", PREFIX)
        for name in ("healthy_loop", "resume", "subagent")
    ),
]


def shape(tool, path, buckets):
    records = sorted(
        tool.records(FORMATS / path, "--ignore-usage", "--strict"), key=lambda record: record["timestamp"]
    )
    sources = [record["source"] for record in records]
    return [
        (
            each["previous"] and sources.index(each["previous"]),
            each["cache"]["miss_reason"],
            [each["tokens"][name] for name in buckets],
        )
        for each in records
    ]


@pytest.mark.parametrize(("capture", "twin", "buckets"), TWINS)
def test_same_threads_causes_and_buckets(tool, capture, twin, buckets):
    assert shape(tool, capture, buckets) == shape(tool, twin, buckets)


def test_litellm_matches_but_for_the_system_prompt(tool):
    logged, sent = (
        shape(tool, f"litellm/{name}.jsonl", ("tools", "mcp", "claude_md"))
        for name in ("standard_logging_payload", "upstream_openai")
    )
    for (previous, reason, tokens), twin in zip(logged, sent, strict=True):
        assert (previous, tokens) == twin[::2]
        assert reason == twin[1] or twin[1] == "system_changed"


def test_a_transcripts_compaction_is_named(tool):
    assert [reason for _, reason, _ in shape(tool, "claude-code-transcript/compact", ()) if reason] == [
        "cold_start",
        "compaction",
    ]


def test_pollys_har_gives_its_usage(tool):
    [record] = tool.records(FORMATS / "polly-har")
    assert (record["provider"], record["tokenizer"]["count_method"]) == ("anthropic", "provider_usage")
