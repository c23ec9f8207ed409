"""Replayed fixes."""

import pytest

from fixtures.traffic import Conversation
from tests.support import FIXTURES, staged


def scenarios(tool, capture, *arguments):
    result = tool.json("simulate", tool.write(capture), *arguments)
    return result["before"], {each["name"]: each for each in result["scenarios"] + result["other_providers"]}


def test_the_stabilizers_prediction_matches_really_stabilizing(tool):
    arguments = "--provider", "sglang", "--ignore-usage"
    predicted = scenarios(tool, FIXTURES / "captures.jsonl", *arguments)[1]["stabilize"]["after"]["hit_rate"]
    served = [
        each
        for each in (FIXTURES / "captures.jsonl").read_text().splitlines(keepends=True)
        if '"status_code":529' not in each
    ]
    real = tool.summary(tool.stabilized("".join(served), "--to", "sglang"), *arguments)["totals"]["hit_rate"]
    assert predicted == pytest.approx(real, abs=0.01)


@pytest.mark.parametrize(("pause", "pays"), [(900, True), (10, False)])
def test_the_longer_ttl_pays_only_across_pauses(tool, pause, pays):
    conversation = Conversation()
    _, found = scenarios(
        tool, [conversation.request(), *(conversation.call().request(after=pause) for _ in range(3))]
    )
    assert (found["ttl_1h"]["saved_usd"] > 0) == pays


def test_savings_are_priced_from_the_replay_and_ranked(tool):
    conversation = Conversation()
    first = conversation.request(usage=(3, 7000, 0))
    conversation.call("mcp__stockroom__get_item").tools.reverse()
    capture = [first, conversation.request(usage=(3, 7400, 0))]
    _, found = scenarios(tool, capture)
    assert found["stabilize_tools"]["saved_usd"] == pytest.approx(7000 * (5 - 0.2) / 1e6, rel=0.01)
    savings = [each["saved_usd"] for each in found.values()]
    assert savings == sorted(savings, reverse=True)
    assert tool.summary(capture)["fixes"][0] == found["stabilize_tools"]


def test_an_unused_server_is_found_and_priced(tool):
    capture = staged(Conversation(), lambda conversation: None)
    before, found = scenarios(tool, capture)
    assert before["input_tokens"] - found["drop_unused_servers"]["after"]["input_tokens"] == pytest.approx(
        3 * tool.records(capture)[0]["tokens"]["mcp"], abs=3
    )
    assert found["drop_unused_servers"]["how"].startswith("No call in 3 requests.")
    assert tool.records(capture)[0]["findings"][0]["code"] == "unused_tools"


def test_another_backend_and_recorded_first_token_times(tool):
    capture = [
        each | {"ttft_ms": ms}
        for each, ms in zip(
            staged(Conversation(), lambda conversation: None, after=900), (900, 100, 700), strict=True
        )
    ]
    before, found = scenarios(tool, capture, "--on", "vllm")
    assert found["vllm"]["after"]["hit_rate"] > 0.6 > before["hit_rate"]
    assert found["vllm"]["after"]["input_usd"] is None
    assert "100 ms on a hit, 800 ms on a miss" in tool.run("simulate", tool.write(capture)).stdout
