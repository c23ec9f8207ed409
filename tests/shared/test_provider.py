"""Real requests with the provider's own usage."""

import pytest

from tests.measure.accuracy import measure
from tests.support import SHARED, needs_ctok, needs_shared, read_lines

pytestmark = needs_shared
ANTHROPIC = [
    SHARED / "provider" / "claude-code" / f"{name}.jsonl.xz"
    for name in ("braintrust", "dd-trace-js", "tapes")
]


def test_predicted_reads_equal_the_recorded_ones():
    figures = measure(ANTHROPIC, ["--tokenizer", "estimate"])
    assert figures["reads predicted exactly"] >= 0.97 * figures["follow-ups"] > 100


@needs_ctok
def test_totals_with_usage_hidden():
    figures = measure(ANTHROPIC)
    assert figures["median token error, %"] <= 0.6
    assert figures["95th percentile token error, %"] <= 1.5
    assert figures["false alarms without usage"] == 0


@pytest.mark.parametrize("path", sorted(SHARED.glob("provider/sdk/*")), ids=lambda path: path.name)
def test_every_sdk_recording_is_read_and_adds_up(tool, path):
    result = tool.json("profile", path, "--scope", "case", "--strict", "--tokenizer", "estimate")
    assert len(result["records"]) + result["summary"]["read"]["token_count_calls"] == len(read_lines(path))
    for record in result["records"]:
        tokens, read = record["tokens"], record["cache"]["read_tokens"]
        assert record["incomplete"] or tokens["total_input"] == tokens["leaf_segments_sum"] >= (read or 0)


@pytest.mark.parametrize(
    "path", sorted(SHARED.glob("provider/transcripts/*")), ids=lambda path: path.name[:8]
)
def test_transcript_totals_equal_a_sum_over_distinct_responses(tool, path):
    replies = {row["message"]["id"]: row["message"] for row in read_lines(path) if row["type"] == "assistant"}
    usages = [reply["usage"] for reply in replies.values() if reply["model"] != "<synthetic>"]
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    uncached, read, written, output = (sum(usage[name] for usage in usages) for name in names)
    totals = tool.summary(path, "--strict")["totals"]
    assert [
        totals[name] for name in ("requests", "input_tokens", "read_tokens", "write_tokens", "output_tokens")
    ] == [len(usages), uncached + read + written, read, written, output]
