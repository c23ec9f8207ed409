"""An engine that the user names may be another build than the one whose rules we hold."""

from fixtures.traffic import Conversation, attribution


def served_by_qwen(hits):
    """For each follow-up, whether it read all of the request before it. `cch` changes every time."""
    conversation, records = Conversation(model="qwen3.5-35b-a3b"), []
    conversation.url = "http://127.0.0.1:8080/v1/messages"
    for turn, is_hit in enumerate([False, *hits]):
        conversation.system[0], total = attribution(cch=f"{turn:05x}"), 5000 + 250 * turn
        read = (total - 254) * is_hit
        records.append(conversation.request(usage=(total - read, 0, read)))
        conversation.call()
    return records


def test_a_request_that_the_named_engine_served_has_no_refused_role(tool):
    capture = served_by_qwen([True])
    assert "illegal_role" not in dict(tool.findings(capture, "--provider", "llama.cpp"))
    bodies = [each["request"]["body"] for each in capture]
    assert "illegal_role" in dict(tool.findings(bodies, "--provider", "llama.cpp"))


def test_an_engine_that_never_reads_past_a_changed_block_is_likely_to_keep_it(tool):
    summary = tool.summary(served_by_qwen([False] * 5), "--provider", "llama.cpp")
    miss = summary["misses"][0]
    assert (miss["code"], miss["requests"], miss["likely"]) == ("dynamic_attribution_block", 5, True)
    assert summary["fixes"][0]["name"] == "strip_attribution"


def test_one_read_past_the_block_clears_it(tool):
    reasons = tool.reasons(served_by_qwen([True, False, True]), "--provider", "llama.cpp")
    assert reasons[1:] == [None, "provider_side", None]


def test_a_break_that_the_model_does_not_see_lies_where_the_read_stopped(tool):
    diff = tool.diff(*served_by_qwen([False]), "--provider", "llama.cpp")
    assert (diff["miss_reason"], diff["shared_tokens"]) == ("dynamic_attribution_block", 0)
