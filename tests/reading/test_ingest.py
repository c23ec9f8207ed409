"""Usage that its own replies refute is corrected, and copies of an exchange count once."""

import copy
import json

import pytest

from fixtures.traffic import GATEWAY, START, Conversation
from tests.support import FIXTURES, read_lines

HEALTHY = read_lines(FIXTURES / "healthy.jsonl")


def altered(change):
    records = copy.deepcopy(HEALTHY)
    for record in records:
        change(record)
    return records


def usage_of(record):
    return record["response"]["body"]["usage"]


def count_twice(record):
    usage = usage_of(record)
    usage["input_tokens"] += usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]


def spend_rows(*counts):
    """A gateway's log without prompts. Each count is (total, read)."""
    return [
        {
            "call_type": "acompletion",
            "request_id": f"chatcmpl-greenhouse-{number:08}",
            "startTime": START + 10 * number,
            "model": "gpt-5",
            "spend": 0,
            "metadata": {
                "usage_object": {
                    "prompt_tokens": total,
                    "completion_tokens": 9,
                    "prompt_tokens_details": {"cached_tokens": read},
                }
            },
        }
        for number, (total, read) in enumerate(counts)
    ]


def figures(summary):
    return [summary["totals"][name] for name in ("requests", "input_tokens", "read_tokens", "cost_usd")]


def says(summary, words):
    return any(words in note for note in summary["notes"])


@pytest.mark.parametrize("options", [(), ("--tokenizer", "estimate")])
def test_cached_tokens_that_are_counted_twice_count_once(tool, options):
    summary = tool.summary(altered(count_twice), *options)
    assert figures(summary) == figures(tool.summary(HEALTHY)) and says(summary, "twice")
    assert [each["code"] for each in summary["misses"]] == ["cold_start"]


def test_only_the_destination_that_counts_twice_is_corrected(tool):
    conversation = Conversation("Is the mint potted?", name="b")
    conversation.url = GATEWAY
    other = [conversation.request(usage=(4, 6000, 0)), conversation.call().request(usage=(4, 400, 6000))]
    total = tool.summary([*altered(count_twice), *other])["totals"]["input_tokens"]
    assert total == tool.summary(HEALTHY)["totals"]["input_tokens"] + 6004 + 6404


def test_counting_twice_shows_without_bodies_too(tool):
    true = [(5000, 0), (5600, 4992), (6300, 5504), (7000, 6272)]
    summary = tool.summary(spend_rows(*((total + read, read) for total, read in true)))
    assert summary["totals"]["input_tokens"] == 23_900 and says(summary, "twice")


def test_conversations_that_double_in_size_are_not_counted_twice(tool):
    summary = tool.summary(spend_rows(*[(5000, 0), (12_000, 4992)] * 3))
    assert summary["totals"]["input_tokens"] == 51_000 and not says(summary, "twice")


@pytest.mark.parametrize("hidden", [12_000, 40_000])
def test_a_total_that_holds_unseen_text_is_named_and_billed_as_it_is(tool, hidden):
    capture = altered(
        lambda record: usage_of(record).update(input_tokens=usage_of(record)["input_tokens"] + hidden)
    )
    summary = tool.summary(capture)
    assert figures(summary)[1] == figures(tool.summary(HEALTHY))[1] + hidden * len(capture)
    assert says(summary, "far above") and not says(summary, "twice")
    assert [each["code"] for each in summary["misses"]] == ["cold_start"]


def test_an_absent_read_is_zero_only_where_reads_are_reported(tool):
    def request(conversation, **usage):
        record = conversation.call().request()
        record["response"]["body"]["usage"] = {"input_tokens": 400, "output_tokens": 9} | usage
        return record

    here, there = Conversation(), Conversation(name="b")
    there.url = GATEWAY
    capture = [request(here), request(here, cache_read_input_tokens=6000), request(there)]
    assert [each["cache"]["read_tokens"] for each in tool.records(capture)] == [0, 6000, None]


def later(record):
    for side in ("request", "response"):
        record[side]["timestamp"] += 3600


def with_sorted_keys(record):
    record.update(json.loads(json.dumps(record, sort_keys=True)))


COPIES = {
    "another clock": later,
    "no clock": lambda record: [record[side].pop("timestamp") for side in ("request", "response")],
    "sorted keys": with_sorted_keys,
    "reply id only": lambda record: record["response"].pop("headers"),
    "request id only": lambda record: record["response"].pop("body"),
    "no usage": lambda record: record["response"]["body"].pop("usage"),
    "no URL": lambda record: record["request"].pop("url"),
    "early output count": lambda record: usage_of(record).update(output_tokens=1),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_counts_once_in_either_order_and_the_richest_is_kept(tool, kind):
    files, expected = [tool.write(HEALTHY), tool.write(altered(COPIES[kind]))], figures(tool.summary(HEALTHY))
    for inputs in (files, files[::-1]):
        summary = tool.json("check", *inputs)["summary"]
        assert figures(summary) == expected and summary["read"]["duplicates"] == len(HEALTHY)


def test_two_poor_copies_complete_one_another(tool):
    no_usage, no_clock = (tool.write(altered(COPIES[kind])) for kind in ("no usage", "no clock"))
    totals = tool.json("check", no_usage, no_clock)["summary"]["totals"]
    assert totals == tool.summary(HEALTHY)["totals"]


def test_equal_requests_with_different_ids_are_different_exchanges(tool):
    conversation = Conversation()
    twins = [conversation.request(after=0, usage=(4, 6000, 0)) for _ in range(3)]
    assert len(tool.records(twins)) == 3
    for each in twins:
        each["response"]["headers"]["request-id"] = "one-trace-id-for-the-whole-job"
    assert len(tool.records(twins)) == 3


@pytest.mark.parametrize("stub_id", ["msg_1", "msg_01stubstubstubstubstub", "msg_REDACTED_REDACTED_01"])
@pytest.mark.parametrize("usage", [None, {"input_tokens": 10, "output_tokens": 5}])
def test_an_id_that_a_stub_gives_to_every_reply_merges_nothing(tool, stub_id, usage):
    def stubbed(record):
        record["response"] |= {"headers": {"request-id": stub_id}, "body": {"id": stub_id, "usage": usage}}

    assert len(tool.records(altered(stubbed))) == len(HEALTHY)


def test_a_failed_attempt_and_its_retry_stay_two_under_one_request_id(tool):
    conversation = Conversation()
    capture = [conversation.request(status=529), conversation.request()]
    capture[1]["response"]["headers"] = capture[0]["response"]["headers"]
    assert [each["status"] for each in tool.records(capture)] == [529, 200]


def test_records_without_ids_are_copies_only_at_the_same_time(tool):
    record = {"request": Conversation().request()["request"]}
    retry = {"request": record["request"] | {"timestamp": START + 60}}
    assert [len(tool.records(each)) for each in ([record, record], [record, retry])] == [1, 2]
