"""Lifetimes and compaction, replayed from usage. Opus 5.5 writes at $5 or $8, and reads at $0.20."""

import copy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fixtures.traffic import Conversation
from fixtures.transcripts import Session


def replayed(tool, *sessions, name="projects"):
    for session in sessions:
        session.write(tool.folder / name)
    result = tool.json("simulate", tool.folder / name)
    return result["before"], {each["name"]: each for each in result["scenarios"]}


def advice(tool):
    return {each["name"]: each["how"] for each in tool.summary(tool.folder / "projects")["fixes"]}


def paused(pauses, name="session", **options):
    session = Session(name, **options).prompt()
    for seconds in pauses:
        session.answer().wait(seconds).prompt(2000)
    return session.answer()


def input_usd(session):
    write_rate = {"5m": 5, "1h": 8}[session.ttl]
    return sum(3 * 4 + each.read * 0.2 + each.write * write_rate for each in session.sent) / 1e6


@settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([5, 200, 400, 2000, 5000]), min_size=1, max_size=8),
    st.permutations(["5m", "1h"]),
)
def test_a_replayed_lifetime_costs_what_the_same_work_costs_under_it(tool, pauses, ttls):
    real, twin = (paused(pauses, ttl=ttl) for ttl in ttls)
    before, found = replayed(tool, real)
    assert before["input_usd"] == pytest.approx(input_usd(real), abs=1e-6)
    assert found[f"ttl_{twin.ttl}"]["after"]["input_usd"] == pytest.approx(input_usd(twin), abs=1e-6)


def test_the_replay_from_usage_agrees_with_the_replay_from_whole_requests(tool):
    conversation, pauses = Conversation(), [8, 900, 8, 8, 1800, 8, 7200, 8, 400]
    bare = [conversation.request(), *(conversation.call(sentences=60).request(after=each) for each in pauses)]
    whole, session = copy.deepcopy(bare), Session(head=0)
    for line, record in zip(whole, tool.records(bare), strict=True):
        # Each request is given the usage that the cache model predicts for it.
        total, read = record["tokens"]["total_input"], record["cache"]["expected_read_tokens"]
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": total - read,
        }
        line["response"]["body"]["usage"] = usage
        session.time = line["request"]["timestamp"]
        message = {"id": line["response"]["body"]["id"], "role": "assistant", "model": conversation.model}
        session.prompt().row("assistant", message=message | {"content": [], "usage": usage})
    from_bodies = next(
        each for each in tool.json("simulate", tool.write(whole))["scenarios"] if each["name"] == "ttl_1h"
    )
    assert from_bodies["saved_usd"] > 0.01
    assert replayed(tool, session)[1]["ttl_1h"]["saved_usd"] == pytest.approx(
        from_bodies["saved_usd"], rel=0.01
    )


def test_a_miss_that_a_longer_lifetime_would_not_cure_stays(tool):
    session = paused([5] * 12).wait(900).prompt().rebuild(reason="tools_changed").answer()
    session.wait(900).resume().prompt().answer().prompt().rebuild().answer()
    before, found = replayed(tool, session)
    assert found["ttl_1h"]["after"]["read_tokens"] == before["read_tokens"]


def test_main_threads_and_subagents_get_their_own_setting(tool):
    session = paused([900] * 5).prompt()
    session.subagent(lambda agent: agent.call(result=60_000).call().answer(), ttl="1h").answer()
    _, found = replayed(tool, session)
    assert found["ttl_1h"]["saved_usd"] == pytest.approx(found["ttl_1h_main"]["saved_usd"])
    assert found["ttl_5m_subagents"]["saved_usd"] == pytest.approx(
        sum(each.write for each in session.subagents[0].sent) * 3 / 1e6
    )
    assert advice(tool) == {
        "ttl_1h_main": 'Set "promptCacheTtl": "1h" in settings.json.',
        "ttl_5m_subagents": 'Set "subagentPromptCacheTtl": "5m" in settings.json.',
    }


def test_a_lifetime_that_is_on_by_now_is_not_advised(tool):
    earlier = paused([900] * 6)
    _, found = replayed(tool, earlier, paused([900] * 3, "later", start=earlier.time + 86400, ttl="1h"))
    assert found["ttl_1h"]["saved_usd"] > 0.1
    assert advice(tool) == {}


def test_a_saving_under_one_percent_of_the_bill_is_not_advised(tool):
    _, found = replayed(tool, paused([900] * 3).prompt().answer(2_000_000))
    assert found["ttl_1h"]["saved_usd"] > 0
    assert advice(tool) == {}


def test_compaction_by_hand(tool):
    # The user's own compaction: a summary of 2,000 tokens on top of a first request of 15,040.
    own = Session("own", characters_per_token=4).prompt().call(result=30_000).answer().compact(2040).answer()
    long = Session("long", start=own.time + 10).prompt().call(result=99_970)
    for _ in range(4):
        long.call(result=970)
    before, found = replayed(tool, own, long.answer())
    # It holds 115,040 tokens, so the next request is summarized, and starts again from 17,040.
    assert [each.total for each in long.sent] == [15_040, 115_040, 116_040, 117_040, 118_040, 119_040]
    real_request = 3 * 4 + 115_037 * 0.2 + 1000 * 5
    summary_call = 115_037 * 0.2 + 1003 * 4 + 2040 * 20
    restart = 15_000 * 0.2 + 2040 * 5
    no_longer_carried = 3 * 99_000 * 0.2
    saved = real_request - summary_call - restart + no_longer_carried
    assert found["compact_at_100k"]["saved_usd"] == pytest.approx(saved / 1e6, abs=2e-4)
    assert found["compact_at_100k"]["after"]["input_tokens"] == before["input_tokens"] + 17_040 - 3 * 99_000
    assert '"autoCompactWindow": 133000' in found["compact_at_100k"]["how"]
    assert "1 compaction of yours; the detail that they lose is not priced" in found["compact_at_100k"]["how"]


def test_only_the_best_size_of_compaction_is_advised(tool):
    session = Session().prompt()
    for _ in range(80):
        session.call(result=3000)
    _, found = replayed(tool, session)
    assert all(found[f"compact_at_{size}k"]["saved_usd"] > 0 for size in (100, 150))
    assert list(advice(tool)) == ["compact_at_100k"]


def test_a_mixed_folder_is_replayed_whole(tool):
    session = paused([900, 900])
    tool.write([Conversation().request(usage=(3, 7000, 0))], "projects/capture.jsonl")
    before, _ = replayed(tool, session)
    assert before["input_tokens"] == 7003 + sum(each.total for each in session.sent)


def without_cache_counts(session):
    for usage in filter(None, (row.get("message", {}).get("usage") for row in session.rows)):
        usage["input_tokens"] += usage.pop("cache_read_input_tokens") + usage.pop(
            "cache_creation_input_tokens"
        )
        del usage["cache_creation"]
    return session


def test_a_log_without_cache_counts_gets_an_estimated_cost_and_no_saving(tool):
    without_cache_counts(paused([5] * 80, model="kimi-k2.5")).write(tool.folder / "projects")
    report = tool.run("profile", tool.folder / "projects").stdout
    assert "Cost      ~$" in report and "No cache counts for 81 requests: priced as uncached" in report
    assert "new context unknown" in " ".join(report.split())
    assert advice(tool) == {}


def test_requests_without_cache_counts_do_not_lower_the_replayed_hit_rate(tool):
    known = paused([900] * 2 + [5] * 8)
    before, _ = replayed(tool, known, without_cache_counts(paused([5] * 9, "other", model="kimi-k2.5")))
    expected = sum(each.read for each in known.sent) / sum(each.total for each in known.sent)
    assert before["hit_rate"] == pytest.approx(expected, abs=1e-4)


def test_a_lifetime_set_since_the_last_session_began_is_not_advised_again(tool):
    old = paused([900] * 40)
    old.write(tool.folder / "projects")
    assert "ttl_1h" in advice(tool)
    paused([5], "new", ttl="1h", start=old.time + 7200).write(tool.folder / "projects")
    assert "ttl_1h" not in advice(tool)


@pytest.mark.parametrize(("turns", "expected"), [(42, set()), (10, {"compact_at_100k"})])
def test_a_size_at_which_compactions_keep_coming_is_not_advised_again(tool, turns, expected):
    old = paused([5] * 110)
    new = [
        paused([5] * size, f"day {day}", start=old.time + day * 86_400).compact().prompt().answer()
        for day, size in enumerate((42, turns), 1)
    ]
    _, found = replayed(tool, old, *new)
    assert set(advice(tool)) == {name for name, each in found.items() if each["advised"]} == expected


@pytest.mark.parametrize(("model", "has_an_hour"), [("claude-sonnet-4-5", True), ("claude-sonnet-4", False)])
def test_the_hour_is_replayed_only_where_bedrock_offers_it(tool, model, has_an_hour):
    folder = paused([900] * 3, model=model).write(tool.folder / "projects")
    names = [each["name"] for each in tool.json("simulate", folder, "--provider", "bedrock")["scenarios"]]
    assert ("ttl_1h" in names) == has_an_hour
