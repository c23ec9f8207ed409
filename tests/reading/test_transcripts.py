"""What the readers of clients' own logs make of them. Expected values are the builder's ground truth."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from fixtures.traffic import START, Conversation
from fixtures.transcripts import Session
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped
from prefix_audit.captures.formats.base import Fields
from prefix_audit.captures.formats.clients.transcript import Transcript
from prefix_audit.captures.inputs import find_inputs
from prefix_audit.captures.read import CaptureReader, Ignored
from prefix_audit.errors import AuditError
from prefix_audit.privacy.names import Namer

NAMER = Namer(b"key")


def items(*paths):
    reader = CaptureReader(NAMER, Fields())
    return [item for source in find_inputs(list(map(str, paths)), NAMER) for item in reader.read(source)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(rows):
        (tmp_path / "log.jsonl").write_text(rows if isinstance(rows, str) else lines(rows))
        return items(tmp_path / "log.jsonl")

    return read


def counts(exchanges):
    usages = (each.reply.usage for each in exchanges)
    return sorted((usage.total, usage.read, usage.write or 0, usage.output) for usage in usages)


def truth(*sessions):
    return sorted(each[2:] for session in sessions for each in session.sent)


def contents(exchange):
    return [(each.kind, each.name) for each in exchange.contents]


def parents(exchanges):
    ids = [each.reply.id for each in exchanges]
    return [ids.index(each.parent_id) if each.parent_id else None for each in exchanges]


def begun():
    return Session().prompt().call().answer()


def with_subagent(**how):
    agents = []
    session = Session().prompt().subagent(lambda agent: agents.append(agent.call().answer()), "Plan", **how)
    return session.answer(), agents[0]


def test_a_response_over_several_rows_counts_once_with_its_last_usage(read):
    session = Session().prompt().call(thinking=200).answer(thinking=50)
    found = read(session.rows)
    assert counts(found) == truth(session)
    assert [each.started for each in found] == [each.time for each in session.sent]
    assert (found[0].answered, found[0].session, found[0].client_version) == (
        START + 4,
        session.id,
        "2.1.119",
    )


def test_copied_rows_add_nothing(read):
    session = begun()
    assert read(session.rows * 2) == read(session.rows)


@pytest.mark.parametrize("relayed", [True, False])
def test_a_subagent_counts_whether_relayed_or_in_its_own_file(tmp_path, relayed):
    session, agent = with_subagent(relayed=relayed, has_file=not relayed)
    found = items(session.write(tmp_path))
    assert counts(found) == truth(session, agent)
    own = [each for each in found if each.agent]
    assert {(each.agent, each.agent_type, each.session) for each in own} == {
        (agent.agent, "Plan", session.id)
    }
    assert parents(own) == parents([each for each in found if not each.agent]) == [None, 0]


def test_a_subagent_in_both_places_is_billed_once(tool):
    session, agent = with_subagent(relayed=True)
    totals = tool.json("profile", session.write(tool.folder / "projects"))["summary"]["totals"]
    assert totals["input_tokens"] == sum(each.total for each in session.sent + agent.sent)


def test_subagents_without_ids_are_told_apart_in_one_file(read):
    one, other = (Session(name).prompt().call().answer() for name in "ab")
    rows = [
        row | {"isSidechain": True, "sessionId": "s"}
        for pair in zip(one.rows, other.rows, strict=True)
        for row in pair
    ]
    found = read(rows)
    assert parents(found) == [None, None, 0, 1]
    assert found[0].agent == found[2].agent != found[1].agent


def test_the_call_that_compacts_is_counted(tmp_path):
    session = begun().compact(700, logs_call=True).answer()
    found = items(session.write(tmp_path))
    assert counts(found) == truth(session)
    assert [(each.reply.usage.output, each.agent) for each in found if each.is_summary_call] == [(700, "")]


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("between", ["", "\0\0\0"])
def test_two_rows_on_one_line_are_both_read(read, at, between):
    session = begun()
    found = read(
        lines(session.rows[:at]) + json.dumps(session.rows[at]) + between + lines(session.rows[at + 1 :])
    )
    assert counts(found) == truth(session)


def test_a_torn_row_is_reported_and_the_row_after_it_is_read(read):
    session = begun()
    torn, *found = read(lines(session.rows[:2]) + json.dumps(session.rows[2])[:200] + lines(session.rows[3:]))
    assert (torn.source.line, counts(found), parents(found)) == (3, truth(session), [None, 0])
    assert BlindSpot.START_TIME in found[1].blind_spots


@pytest.mark.parametrize("link", ["not in the file", None])
def test_a_broken_link_at_a_compaction_makes_no_cold_start(read, link):
    session = begun().compact(500).answer()
    session.rows[-3]["logicalParentUuid"] = link
    found = read(session.rows)
    assert (parents(found), found[2].events, contents(found[2])) == (
        [None, 0, 1],
        ("compaction",),
        [("summary", "")],
    )


def test_a_lost_parent_follows_the_latest_reply_and_a_null_one_starts_afresh(read):
    session = begun().prompt().answer().prompt().answer()
    session.rows[-4]["parentUuid"], session.rows[-2]["parentUuid"] = "lost", None
    assert parents(read(session.rows)) == [None, 0, 1, None]


def test_a_rewind_follows_the_earlier_reply_without_the_abandoned_prompt(read):
    found = read(begun().prompt(500).answer().rewind().prompt(20).answer().rows)
    assert (parents(found), set(found[3].events)) == ([None, 0, 1, 1], {"rewind", "new_prompt"})
    assert [(each.kind, each.size) for each in found[3].contents] == [("reply", 300), ("prompt", 60)]


def test_parallel_results_branch_and_are_no_rewind(read):
    session = Session().prompt().call("Read").call("Grep").answer()
    prompt, first, first_result, second, second_result, answer = session.rows
    second["message"]["id"], second["parentUuid"] = first["message"]["id"], first["uuid"]
    answer["parentUuid"] = first_result["uuid"]
    last = read([prompt, first, second, second_result, first_result, answer])[1]
    assert last.events == ()
    assert contents(last) == [
        ("tool_call", "Read"),
        ("tool_call", "Grep"),
        ("tool_result", "Grep"),
        ("tool_result", "Read"),
    ]


STEPS = {
    "resume": Session.resume,
    "microcompaction": lambda session: session.microcompact(500),
    "compaction": Session.compact,
    "skill": lambda session: session.skill("sowing"),
    "tool_search": lambda session: session.tool_search("mcp__stockroom__get_item"),
    "slash_command": lambda session: session.command("mcp"),
    "interrupt": Session.interrupt,
    "api_error": Session.api_error,
    "new_prompt": Session.prompt,
}


@pytest.mark.parametrize("event", STEPS)
def test_an_event_belongs_to_the_next_request_only(read, event):
    found = read(STEPS[event](begun()).call().answer().rows)
    assert [each.events for each in found[-2:]] == [(event,), ()]


@pytest.mark.parametrize(
    ("event", "row", "before", "after"),
    [
        ("permission_mode", -2, {"permissionMode": "default"}, {"permissionMode": "plan"}),
        ("setting", -2, {"thinkingMetadata": {"level": "high"}}, {"thinkingMetadata": {"level": "none"}}),
        ("setting", -1, {"effort": "low"}, {"effort": "high"}),
        ("resume", -1, {}, {"version": "2.1.120"}),
        ("resume", -1, {}, {"sessionId": "a fork"}),
    ],
)
def test_a_changed_setting_is_an_event(read, event, row, before, after):
    rows = [each | before for each in begun().prompt().answer().rows]
    assert read(rows)[2].events == ("new_prompt",)
    rows[row] |= after
    assert event in read(rows)[2].events


def test_the_prompt_that_ends_a_skills_turn_is_an_event_too(read):
    found = read(begun().skill("sowing").answer().prompt().answer().prompt().answer().rows)
    assert [set(each.events) for each in found[-3:]] == [{"skill"}, {"skill", "new_prompt"}, {"new_prompt"}]


def test_a_file_that_begins_in_the_middle_says_so(read):
    rows = begun().prompt().call().answer().rows
    assert [BlindSpot.EARLIER_TURNS in each.blind_spots for each in read(rows[4:])] == [True, False]
    assert BlindSpot.EARLIER_TURNS not in read(rows)[0].blind_spots


def test_the_providers_reason_is_kept(read):
    found = read(begun().prompt().rebuild(reason="tools_changed").answer(thinking=10).rows)
    assert [each.reply.miss_reason for each in found] == ["", "", "tools_changed"]


def test_contents_have_their_kind_name_size_and_line(read):
    session = (
        Session().prompt(40).instructions(200).list_skills("a", "b:c", tokens=50).mcp_server("my stock", 70)
    )
    first, second, third = read(session.call("Grep", 900, thinking=100).skill("a", 600).answer().rows)
    assert [structs.astuple(each) for each in first.contents] == [
        ("prompt", "", 120, 1),
        ("instruction_file", "/home/gardener/nursery/CLAUDE.md", 600, 2),
        ("skill_listing", "a", 150, 3),
        ("skill_listing", "b:c", 150, 3),
        ("mcp_server", "my_stock", 210, 4),
    ]
    assert contents(second) == [("thinking", ""), ("tool_call", "Grep"), ("tool_result", "Grep")]
    assert [each.size for each in second.contents] == pytest.approx([300, 90, 2700], rel=0.03)
    assert structs.astuple(third.contents[-1]) == ("skill", "a", 1800, 10)


def test_an_image_is_not_sized_by_its_encoding(read):
    session = Session().prompt().call().answer()
    session.rows[2]["message"]["content"][0]["content"] = [
        {"type": "image", "source": {"data": "A" * 900_000}}
    ]
    assert 3000 < read(session.rows)[1].contents[-1].size < 9000


def test_the_project_is_where_the_session_began(tmp_path):
    session = begun()
    for row in session.rows:
        row["cwd"] += "/src/benches"
    assert {each.owner["project"] for each in items(session.write(tmp_path))} == {"/home/gardener/nursery"}


@pytest.mark.parametrize("content", [7, [None], [{"type": "text", "text": {"new": "shape"}}], "\ud83d"])
def test_odd_content_loses_no_usage(read, content):
    session = begun()
    for row in session.rows:
        row["message"]["content"] = content
    found = read(session.rows)
    assert (counts(found), parents(found)) == (truth(session), [None, 0])


def test_a_time_is_read_however_it_is_spelt_or_else_reported(read):
    rows = begun().rows
    rows[0]["timestamp"], rows[3]["timestamp"] = "Mon, 04 Jan 2027 09:00:00 GMT", "teatime"
    skipped, first = read(rows)
    assert (skipped.source.line, first.started) == (4, START)


@given(st.lists(st.sampled_from([*STEPS.values(), Session.call, Session.answer]), max_size=12))
def test_unparsed_lines_give_what_parsed_records_do(tmp_path, steps):
    session = begun()
    for step in steps:
        step(session)
    (path := tmp_path / "log.jsonl").write_text(lines(session.rows))
    quick, take = items(path), Transcript.feed_line
    with pytest.MonkeyPatch.context() as patch:
        # Only a line from the file ends with a line feed.
        patch.setattr(Transcript, "feed_line", lambda self, line, at: line[-1] != 10 and take(self, line, at))
        assert items(path) == quick
    assert counts(quick) == truth(session)


def test_no_argument_reads_claude_codes_folder_under_hidden_labels(scratch_home, tmp_path, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    with pytest.raises(AuditError, match=r"no transcripts in ~/\.claude/projects"):
        items()
    begun().write(scratch_home / ".claude" / "projects")
    assert [each.source.file[:5] for each in items()] == ["hmac:"] * 2
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    begun().answer().write(tmp_path / "elsewhere" / "projects")
    assert len(items()) == 3


def test_a_dangling_link_is_reported_and_the_folder_is_read(tmp_path):
    folder = begun().write(tmp_path / "logs")
    for name, target in {"old.jsonl": "gone", "loop.jsonl": "loop.jsonl", "latest": "lost"}.items():
        (folder / name).symlink_to(target)
    assert (
        sorted(type(each).__name__ for each in items(folder))
        == ["Exchange"] * 2 + ["Ignored"] + ["Skipped"] * 2
    )


BODY = json.dumps(Conversation().body())


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("app.jsonl", b'{"type": "call", "deep": {"er": {"sent": %s}}}\n' % BODY.encode(), Skipped),
        ("out.txt", BODY.encode("utf-16"), Skipped),
        ("app.log", f"INFO sending {json.dumps(BODY)} now\n".encode(), Skipped),
        ("app.log", b"INFO started\n" * 50, Ignored),
        ("notes.md", f"Send {BODY}".encode(), Ignored),
        ("settings.json", b'{"model": "opus", "theme": "dark"}', Ignored),
        ("history.jsonl", b'{"type": "file-history-snapshot"}\n', Ignored),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_looks_like_a_log_is_never_passed_over_silently(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    assert [type(each) for each in items(tmp_path)] == [kind]


def test_saved_tool_output_is_not_traffic(tmp_path):
    session = begun()
    saved = next(session.write(tmp_path).glob("-home*")) / session.id / "tool-results"
    saved.mkdir(parents=True)
    (saved / "output.txt").write_text(BODY)
    assert [type(each) for each in items(tmp_path)] == [Exchange] * 2


class Rollout:
    def __init__(self, thread="main", **meta):
        self.rows, self.time, self.total = [], START, [0, 0, 0]
        self.row("session_meta", id=thread, cwd="/home/gardener/nursery", cli_version="0.114.0", **meta)
        self.row("turn_context", model="gpt-5.4", effort="low")

    def row(self, kind, after=0, **payload):
        self.time += after
        self.rows.append({"timestamp": self.time, "type": kind, "payload": payload})
        return self

    def say(self, role, text, after=3):
        return self.row("response_item", after, type="message", role=role, content=[{"text": text}])

    def used(self, *counts, record=""):
        names = ("input_tokens", "cached_input_tokens", "output_tokens")
        self.total = [sum(pair) for pair in zip(self.total, counts, strict=True)]
        last, total = (dict(zip(names, each, strict=True)) for each in (counts, self.total))
        if record:
            self.row("token_usage_record", response_id=record, usage=last)
        self.row("event_msg", type="token_count", info={"total_token_usage": total, "last_token_usage": last})
        self.rows.append(self.rows[-1])
        return self


@pytest.mark.parametrize("record", ["", "resp_1"])
def test_a_rollouts_repeated_usage_counts_once(read, record):
    rollout = Rollout().say("user", "# AGENTS.md instructions for /nursery\nBe kind.").say("user", "Go.")
    rollout.row("response_item", 2, type="function_call", name="shell", arguments="{}", call_id="c")
    rollout.row("response_item", 1, type="function_call_output", call_id="c", output="x" * 400)
    rollout.used(5000, 0, 40, record=record).say("assistant", "Done.").used(5200, 4992, 9)
    rollout.row("turn_context", model="gpt-5.4-mini", effort="high").say("user", "More.")
    found = read(rollout.say("assistant", "No.").used(5300, 0, 3).rows)
    assert counts(found) == [(5000, 0, 0, 40), (5200, 4992, 0, 9), (5300, 0, 0, 3)]
    assert (parents(found), [each.started - START for each in found]) == ([None, 0, 1], [6, 9, 15])
    assert contents(found[0]) == [("instruction_file", "/nursery/AGENTS.md"), ("prompt", "")]
    assert contents(found[1]) == [("tool_call", "shell"), ("tool_result", "shell")]
    assert (found[2].model, found[2].events) == ("gpt-5.4-mini", ("setting", "new_prompt"))
    assert found[0].owner == {"project": "/home/gardener/nursery"}


def test_a_rollouts_compaction(read):
    rollout = Rollout().say("user", "Go.").say("assistant", "Done.").used(9000, 0, 5)
    rollout.say("assistant", "In short.").used(9100, 8960, 50).row("compacted", message="So far: In short.")
    found = read(rollout.used(0, 0, 0).say("assistant", "On.").used(3000, 2048, 5).rows)
    assert ([each.is_summary_call for each in found], parents(found)) == ([False, True, False], [None, 0, 0])
    assert (found[2].events, contents(found[2])) == (("compaction",), [("summary", "")])


@pytest.mark.parametrize("is_restamped", [True, False])
def test_a_fork_is_not_billed_for_its_copy_of_the_parents_history(read, is_restamped):
    parent = Rollout().say("user", "Go.").say("assistant", "Done.").used(9000, 0, 5)
    fork = Rollout("child", source={"subagent": {"thread_spawn": {"parent_thread_id": "main"}}})
    fork.time, fork.total = START + 100, parent.total
    stamp = {"timestamp": fork.time}
    fork.rows = [fork.rows[0] | stamp, *(row | stamp if is_restamped else row for row in parent.rows)]
    (only,) = read(fork.say("user", "Help.", after=0).say("assistant", "Yes.").used(9100, 8960, 7).rows)
    assert (only.reply.usage.total, only.session, only.agent) == (9100, "main", "child")
