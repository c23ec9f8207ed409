"""Rules of the caches and their charges that only unusual traffic shows. Opus 5.5 writes at $5 or $8."""

import pytest

from fixtures.traffic import GATEWAY, Conversation, attribution
from tests.caching.test_cache_rules import HOUR, hourly
from tests.caching.test_local_engines import reads, request, served  # noqa: F401
from tests.caching.test_providers import OPENAI, chat


@pytest.mark.parametrize(("shared_lines", "is_read"), [(40, False), (110, True)])
def test_openai_serves_no_prefix_under_1024_tokens(tool, shared_lines, is_read):
    capture = [chat(OPENAI, "gpt-5.2", 1, time) for time in (0, 5)]
    [system] = capture[1]["request"]["body"]["messages"][0]["content"]
    # A line has about 14 tokens.
    lines = system["text"].split("\n")
    system["text"] = "\n".join([*lines[:shared_lines], "Mist the ferns.", *lines[shared_lines:]])
    assert (tool.last(capture)["expected_read_tokens"] > 0) == is_read


def test_llama_server_computes_a_repeated_prompts_last_token_again(served):  # noqa: F811
    assert reads(served([request("a" * 1000, "hi")] * 2, "llama.cpp")) == [0, 1005]


@pytest.mark.parametrize(("own", "read"), [(2000, 3004), (900, 1003)])
def test_llama_server_saves_a_prompt_that_would_lose_over_half(served, own, read):  # noqa: F811
    capture = [request("a" * 1000, *turns) for turns in (["x" * own], ["y"], ["x" * own, "ok", "more"])]
    # The server looks among its saved prompts only once the working one is of no use.
    capture.insert(2, request("b" * 1000, "hi"))
    assert reads(served(capture, "llama.cpp")) == [0, 1003, 0, read]


def test_a_slot_serves_no_other_tenant(tool):
    capture = [chat(GATEWAY, "m", 1, time) | {"tenant": name} for time, name in enumerate("ab")]
    assert tool.last(capture, "--provider", "llama.cpp")["expected_read_tokens"] > 1500
    assert tool.last(capture, "--provider", "llama.cpp", "--scope", "tenant")["expected_read_tokens"] == 0


def test_parallel_calls_and_their_results_are_one_position_each(tool):
    conversation = Conversation()
    assert tool.reasons([conversation.request(), conversation.call(count=30).request()]) == [
        "cold_start",
        None,
    ]


def test_a_read_renews_an_entry_that_the_reader_does_not_mark(tool):
    conversation = Conversation()
    capture = [conversation.request(usage=(3, 7000, 0))]
    conversation.call().marker = HOUR
    capture.append(conversation.request(after=200))
    conversation.messages[2:], conversation.marker = [], {"type": "ephemeral"}
    assert tool.last([*capture, conversation.ask().request(after=200)])["expected_read_tokens"] == 7000


@pytest.mark.parametrize(("survives", "provider"), [("yyn", "anthropic"), ("ynn", "anthropic-compatible")])
def test_most_reads_decide_whether_a_gateway_strips_the_attribution_block(tool, survives, provider):
    conversation = Conversation()
    conversation.url, stored = GATEWAY, 7000
    capture = [conversation.request(usage=(3, stored, 0))]
    for number, answer in enumerate(survives):
        conversation.call().system[0] = attribution(cch=f"1234{number}")
        read, stored = stored * (answer == "y"), stored + 400
        capture.append(conversation.request(usage=(3, stored - read, read)))
    assert {each["provider"] for each in tool.records(capture)} == {provider}


def test_a_predicted_write_is_priced_by_its_markers_lifetime(tool):
    for conversation, rate in ((Conversation(), 5), (hourly(Conversation()), 8)):
        [record] = tool.records([conversation.request()])
        assert record["cost_usd"] == pytest.approx(record["tokens"]["total_input"] * rate / 1e6, rel=0.01)


def test_a_rebuild_for_an_hour_costs_the_hourly_rate(tool):
    conversation = hourly(Conversation())
    capture = [
        conversation.request(usage=(3, 7000, 0)),
        conversation.call().request(after=4000, usage=(3, 7400, 0)),
    ]
    assert tool.last(capture)["lost_usd"] == pytest.approx(7000 * (8 - 0.2) / 1e6)


def test_a_failed_attempt_costs_nothing(tool):
    conversation = Conversation()
    totals = tool.summary([conversation.request(status=529), conversation.request(usage=(0, 7000, 0))])[
        "totals"
    ]
    assert totals["cost_usd"] == pytest.approx((7000 * 5 + 140 * 20) / 1e6)
