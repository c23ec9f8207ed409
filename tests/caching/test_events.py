"""Causes from usage alone: the provider's stated reason, the client's events, and where the read stopped."""

import pytest

from fixtures.transcripts import Session

HEAD = 15_000


def warmed(**settings):
    return Session(**settings).prompt().call(result=9000).call(result=9000).answer()


def last(tool, session):
    return tool.last(session.write(tool.folder / "projects"))


def verdict(cache):
    return tuple(cache[name] for name in ("miss_reason", "miss_class", "evidence", "trigger", "likely"))


@pytest.mark.parametrize(
    ("stated", "reason"),
    [
        ("tools_changed", "tool_changed"),
        ("system_changed", "system_changed"),
        ("messages_changed", "history_changed"),
    ],
)
def test_the_providers_reason_outranks_an_event(tool, stated, reason):
    session = warmed().resume().prompt().rebuild(reason=stated).answer()
    assert verdict(last(tool, session)) == (reason, "avoidable", "provider", None, False)


@pytest.mark.parametrize("stated", ["unavailable", "previous_message_not_found"])
def test_an_answer_that_names_no_cause_explains_nothing(tool, stated):
    session = warmed().prompt().rebuild(reason=stated).answer()
    assert verdict(last(tool, session)) == ("unknown", "unexplained", "usage", None, False)


def upgrade(session):
    session.version = "2.1.120"
    return session.prompt()


def lengthen(session):
    session.ttl = "1h"
    return session.prompt()


def shrink(session):
    session.context -= 8000
    return session.prompt()


@pytest.mark.parametrize(
    ("act", "trigger", "reason"),
    [
        (lambda session: session.resume().prompt(), "resume", "injected_context_changed"),
        (lambda session: session.prompt(permission_mode="plan"), "permission_mode", "system_changed"),
        (lambda session: session.prompt().skill("label-printer"), "skill", "injected_context_changed"),
        (lambda session: session.prompt().microcompact(8000), "microcompaction", "history_changed"),
        (lambda session: session.prompt().tool_search("WebFetch"), "tool_search", "tool_added"),
        (lambda session: session.interrupt().prompt(), "interrupt", "history_changed"),
        (upgrade, "upgrade", "system_changed"),
        (lengthen, "lifetime", "parameter_changed"),
        (shrink, "context_shrank", "history_changed"),
    ],
)
def test_a_rebuild_after_an_event_has_a_likely_cause_that_passes_the_gate(tool, act, trigger, reason):
    session = act(warmed()).rebuild(HEAD).answer()
    assert verdict(last(tool, session)) == (reason, "avoidable", "event", trigger, True)
    assert tool.summary(tool.folder / "projects")["totals"]["avoidable_misses"] == 0
    assert "Likely: " in tool.run("profile", "projects").stdout
    tool.run("check", "projects", "--fail-on", reason)


def test_an_event_without_a_rebuild_is_a_hit(tool):
    assert verdict(last(tool, warmed().resume().prompt().answer())) == (None, None, None, None, False)


@pytest.mark.parametrize(
    ("model", "reason"), [("claude-sonnet-4-5", "thinking_dropped"), ("claude-opus-5-5", "unknown")]
)
def test_only_an_older_model_drops_thinking_at_a_new_prompt(tool, model, reason):
    session = Session(model=model).prompt().call(result=9000, thinking=300).call(result=9000).answer()
    assert last(tool, session.prompt().rebuild(HEAD).answer())["miss_reason"] == reason


@pytest.mark.parametrize(
    ("kept", "stopped", "reason"),
    [(0, "nothing", "unknown"), (9000, "head", "unknown"), (25_000, "history", "history_changed")],
)
def test_without_an_event_only_a_read_inside_the_history_names_a_cause(tool, kept, stopped, reason):
    session = warmed().prompt().rebuild(kept).answer()
    cache, before = last(tool, session), session.sent[-2]
    assert (cache["read_stopped"], cache["miss_reason"]) == (stopped, reason)
    assert cache["lost_tokens"] == before.read + before.write - kept


def test_expiry_outranks_an_event_which_is_kept_as_a_further_cause(tool):
    cache = last(tool, warmed().wait(600).resume().prompt().answer())
    assert (cache["miss_reason"], cache["further_causes"]) == ("ttl_expired", ["injected_context_changed"])


@pytest.mark.parametrize(("shortfall", "reason"), [(12, None), (900, "history_changed")])
def test_a_shortfall_of_a_few_tokens_is_no_miss(tool, shortfall, reason):
    session = warmed().prompt()
    session.rebuild(session.sent[-1].read + session.sent[-1].write - shortfall).answer()
    assert last(tool, session)["miss_reason"] == reason


@pytest.mark.parametrize("logs_call", [False, True])
def test_a_compaction_stays_in_its_thread(tool, logs_call):
    records = tool.records(warmed().compact(logs_call=logs_call).answer().write(tool.folder / "projects"))
    assert len({each["thread"] for each in records}) == 1
    assert sorted(filter(None, (each["cache"]["miss_reason"] for each in records))) == [
        "cold_start",
        "compaction",
    ]


def test_no_report_says_none_above_unexplained_money(tool):
    assert "Avoidable misses\nNone." in tool.run("profile", warmed().write(tool.folder / "healthy")).stdout
    folder = warmed().prompt().rebuild().answer().write(tool.folder / "projects")
    output = tool.run("profile", folder).stdout
    assert "None." not in output
    assert "Unexplained misses\nunknown" in output
    assert {each["code"]: each["kind"] for each in tool.summary(folder)["misses"]}["unknown"] == "unexplained"
