"""`--by content`: what filled the context, and what carrying it cost."""

import csv
import io
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures import transcripts
from fixtures.traffic import START, Conversation, claude_md, prose, server_tools, text
from tests.support import Tool

# Dollars for a million tokens, chosen so that costs can be worked out by hand.
PRICES = '[prices."claude-*"]\ninput = 10\nread = 1\nwrite = 20\nwrite_1h = 40\noutput = 100\n'


class Session(transcripts.Session):
    def _text(self, tokens, opening=""):
        """A line break takes two bytes in a file. Without any, every token takes three."""
        return opening + super()._text(tokens, opening)[len(opening) :].replace("\n", " ")


@pytest.fixture(autouse=True)
def round_prices(scratch_home, tmp_path):
    (tmp_path / "prefix-audit.toml").write_text(PRICES)


def profiled(tool, capture, *arguments):
    if isinstance(capture, Session):
        capture = capture.write(Path(tempfile.mkdtemp(dir=tool.folder)))
    return tool.summary(capture, "--by", "content", "--reveal", "names", *arguments)


def column(summary, name):
    return {(row["kind"], row["name"]): row[name] for row in summary["groups"]}


def microdollars(summary):
    return {key: round(usd * 1e6) for key, usd in column(summary, "cost_usd").items()}


def about(expected):
    """The fixture's tool calls are a byte shorter than three times their tokens."""
    return pytest.approx(expected, abs=1)


def input_usd(summary):
    return sum(summary["bill"][part] for part in ("new_context", "carried_context", "rebuilds"))


def three_requests(**settings):
    session = Session(head=10_000, **settings).prompt(100)
    return session.call("Read", 2000, tokens=50).call("Bash", 1000, tokens=50).answer()


def test_each_item_pays_for_its_write_and_for_every_read(tool):
    # Each request leaves its last three tokens uncached, and the next one writes them.
    assert microdollars(profiled(tool, three_requests())) == about(
        {
            ("startup", None): 10_000 * (20 + 1 + 1),
            ("tool_result", "Read"): 1997 * (20 + 1) + 3 * (10 + 20),
            ("tool_result", "Bash"): 997 * 20 + 3 * 10,
            ("prompt", None): 97 * (20 + 1 + 1) + 3 * (10 + 20 + 1),
            ("tool_call", "Read"): 50 * (20 + 1),
            ("tool_call", "Bash"): 50 * 20,
        }
    )


def test_a_miss_charges_what_it_wrote_again_at_that_requests_rate(tool):
    session = Session(head=10_000, ttl="1h").prompt(100).call("Read", 2000, tokens=50)
    session.call("Bash", 1000, tokens=50).rebuild(keep=10_650).answer()
    costs = microdollars(profiled(tool, session))
    assert costs["startup", None] == about(10_000 * (40 + 1 + 1))
    assert costs["tool_result", "Read"] == (1997 * 40 + 3 * 10) + (500 * 1 + 1500 * 40)


def test_a_filter_charges_only_its_requests_for_all_that_they_carry(tool):
    session = Session(head=10_000).prompt(100).call("Read", 2000, tokens=50)
    session.call("Bash", 1000, tokens=50).wait(120).answer().prompt(100).answer()
    costs = microdollars(profiled(tool, session, "--since", "2027-01-04T09:01:00Z"))
    assert (costs["startup", None], costs["tool_result", "Read"]) == (10_000, 2000)


def test_a_compaction_ends_the_carrying(tool):
    summary = profiled(tool, three_requests().compact(500).call("Grep", 300).answer())
    carried = column(summary, "carried_tokens")
    assert carried["startup", None] == 5 * 10_000
    assert (carried["tool_result", "Read"], carried["summary", None]) == (2 * 2000, 2 * 500)


def test_what_a_compaction_puts_back_unseen_is_not_called_summary(tool):
    session = three_requests().compact(500)
    session.context += 8000
    carried = column(profiled(tool, session.answer()), "carried_tokens")
    assert (carried["summary", None], carried["unattributed", "after_compaction"]) == (500, 8000)


def test_a_microcompaction_clears_the_oldest_results(tool):
    session = Session().prompt().call("Read", 4000).call("Bash", 3000).call("Grep", 1000)
    carried = column(profiled(tool, session.microcompact(4000).call("Glob", 900).answer()), "carried_tokens")
    assert (carried["tool_result", "Read"], carried["tool_result", "Bash"]) == (2 * 4000, 3 * 3000)


def test_a_rewind_stops_carrying_the_abandoned_branch(tool):
    session = three_requests().prompt().call("Grep", 5000).answer().rewind().prompt().call("Glob").answer()
    summary = profiled(tool, session)
    carried = column(summary, "carried_tokens")
    assert (carried["tool_result", "Grep"], carried["tool_result", "Read"]) == (5000, 6 * 2000)
    assert column(summary, "count")["reply", None] == 1


@pytest.mark.parametrize(("is_dropped", "requests"), [(True, 1), (False, 3)])
def test_thinking_is_carried_until_usage_shows_it_gone(tool, is_dropped, requests):
    session = Session().prompt().call("Read", 2000, thinking=900).answer().prompt()
    if is_dropped:
        session.rebuild(session.head).context -= 900
    carried = column(profiled(tool, session.call("Bash").answer()), "carried_tokens")
    assert (carried["thinking", None], carried["tool_result", "Read"]) == about((requests * 900, 3 * 2000))


def test_recorded_output_tells_a_reply_from_a_denser_result(tool):
    session = Session().prompt().call("Read", 3000).call("Read", 3000).call("Write", 400, tokens=600)
    session.context += 2000
    sizes = column(profiled(tool, session.answer()), "tokens")
    assert (sizes["tool_call", "Write"], sizes["tool_result", "Write"]) == (600, 2400)


def test_results_that_the_log_shortens_do_not_inflate_the_opening(tool):
    session = Session(head=10_000, characters_per_token=3.5).instructions(2000).prompt(100)
    session.characters_per_token = 0.25
    sizes = column(profiled(tool, session.call("Read", 20_000).answer()), "tokens")
    assert sizes["startup", None] == about(10_000)
    assert sizes["tool_result", "Read"] == pytest.approx(20_000, rel=0.01)


def test_turns_before_the_file_begins_are_not_called_start_up(tool):
    session = three_requests()
    session.rows[0]["parentUuid"] = "in-another-file"
    carried = column(profiled(tool, session), "carried_tokens")
    assert ("startup", None) not in carried
    assert carried["unattributed", "earlier_turns"] == 3 * 10_000


def usage_log():
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 2000, "output_tokens": 5}
    return [
        {"model": "claude-opus-5-5", "timestamp": START + turn, "id": f"msg_{turn}"}
        | {"usage": usage | {"cache_read_input_tokens": 2000 * turn}}
        for turn in range(3)
    ]


def test_usage_alone_is_unattributed(tool):
    summary = profiled(tool, usage_log())
    assert microdollars(summary) == {("unattributed", None): 30 * 10 + 6000 * 20 + 6000}
    assert summary["costliest_items"] == []


def test_a_mixed_folder_is_the_sum_of_its_parts(tool):
    conversation = Conversation()
    folder = three_requests().write(tool.folder / "mixed")
    parts = [
        three_requests(),
        tool.write(usage_log(), "mixed/gateway.jsonl"),
        tool.write([conversation.request(), conversation.call().request()], "mixed/capture.jsonl"),
    ]
    alone = [column(profiled(tool, part), "cost_usd") for part in parts]
    summed = {key: sum(each.get(key, 0) for each in alone) for costs in alone for key in costs}
    assert column(profiled(tool, folder), "cost_usd") == pytest.approx(summed)


def test_unpriced_traffic_is_ranked_by_tokens_carried(tool):
    folder = three_requests(model="seedling-7b").write(tool.folder / "projects")
    rows = profiled(tool, folder)["groups"]
    assert [(row["cost_usd"], row["carried_tokens"]) for row in rows[:2]] == [(None, 30_000), (None, 4000)]
    assert "by tokens carried" in tool.run("profile", folder, "--by", "content").stdout


def test_a_transcript_and_a_capture_of_one_conversation_agree(tool):
    conversation = Conversation(prose("ask", 10))
    del conversation.messages[1], conversation.messages[0]["content"][0]
    bodies = [conversation.request()]
    opening = tool.records(bodies)[0]["tokens"]
    head = opening["total_input"] - opening["live_window"]
    session = Session(head=head, characters_per_token=4).prompt(opening["live_window"])
    for name, sentences in [("Read", 200), ("Bash", 60), ("Read", 120), ("Grep", 30), ("Bash", 90)]:
        conversation.call(name, sentences)
        del conversation.messages[-2]["content"][0]
        session.call(name, len(conversation.messages[-1]["content"][0]["content"]) // 4, tokens=60)
        bodies.append(conversation.request())
    for record, sent in zip(bodies, session.answer().sent, strict=True):
        counts = {"cache_read_input_tokens": sent.read, "cache_creation_input_tokens": sent.write}
        record["response"]["body"]["usage"] = counts | {"input_tokens": 3, "output_tokens": sent.output}
    from_transcript, from_capture = (
        microdollars(profiled(tool, session)),
        microdollars(profiled(tool, bodies)),
    )
    # A transcript shows the tools and the system prompt only as one sum.
    in_head = [key for key in from_capture if key[0] in ("tool_definition", "mcp_server", "unattributed")]
    from_capture["startup", None] += sum(map(from_capture.pop, in_head))
    assert from_capture == pytest.approx(from_transcript, rel=0.03, abs=0.001 * sum(from_transcript.values()))


def test_a_capture_names_its_tools_servers_files_and_skills(tool):
    conversation = Conversation()
    conversation.tools += server_tools("forecast")
    first = conversation.request()
    conversation.call("mcp__stockroom__get_item").call("Skill").messages[-1]["content"].append(
        text(prose("sow", 40))
    )
    summary = profiled(tool, [first, conversation.request()])
    counts = column(summary, "count")
    assert counts["tool_definition", "Bash"] == counts["tool_result", "mcp__stockroom__get_item"] == 1
    assert counts["instruction_file", "/home/gardener/nursery/CLAUDE.md"] == counts["skill", None] == 1
    assert counts["mcp_server", "forecast"] == 3
    assert [key for key, is_unused in column(summary, "unused").items() if is_unused] == [
        ("mcp_server", "forecast")
    ]


def test_an_edit_above_a_result_does_not_make_it_a_new_item(tool):
    conversation = Conversation()
    records = [conversation.request(), conversation.call(sentences=300).request()]
    conversation.messages[0]["content"][0] = claude_md("Pots are counted one by one.")
    summary = profiled(tool, [*records, conversation.ask().request()])
    item = summary["costliest_items"][0]
    assert (item["kind"], item["source"]["line"], item["path"]) == ("tool_result", 2, "messages[3]")
    assert item["carried_tokens"] == pytest.approx(2 * item["tokens"], abs=2)


def with_servers_and_skills():
    session = Session(head=10_000).mcp_server("stockroom", 600).mcp_server("forecast", 3000)
    session.list_skills("sowing-plan", "frost-report").instructions().prompt()
    return session.call("mcp__stockroom__count", 9000).skill("sowing-plan").answer()


def test_the_costliest_item_has_its_file_and_line(tool):
    session = with_servers_and_skills()
    item = profiled(tool, session)["costliest_items"][0]
    assert (item["kind"], item["name"], item["tokens"]) == ("tool_result", "mcp__stockroom__count", 9000)
    assert item["source"]["file"].endswith(f"{session.id}.jsonl")
    assert session.rows[item["source"]["line"] - 1]["message"]["content"][0]["type"] == "tool_result"


def test_unused_servers_and_skills_are_listed_with_or_without_their_names(tool):
    folder = with_servers_and_skills().write(tool.folder / "projects")
    named = [key for key, is_unused in column(profiled(tool, folder), "unused").items() if is_unused]
    assert named == [("mcp_server", "forecast"), ("skill_listing", "frost-report")]
    hidden = [row for row in tool.summary(folder, "--by", "content")["groups"] if row["unused"]]
    assert [(row["kind"], row["name"][:5]) for row in hidden] == [(kind, "hmac:") for kind, _ in named]


def test_a_server_called_just_before_a_compaction_is_used(tool):
    session = Session().mcp_server("stockroom").prompt().call().call("mcp__stockroom__count").compact()
    assert not any(column(profiled(tool, session.answer()), "unused").values())


def test_a_session_that_opens_with_hooks_has_a_start_up_prompt(tool):
    hook = {"type": "hook_progress", "hookName": "SessionStart:startup"}
    session = Session(head=10_000).row("progress", data=hook).row("progress", data=hook).prompt().call()
    assert column(profiled(tool, session.answer()), "tokens")["startup", None] == about(10_000)


def test_a_redacted_transcript_gives_the_same_rows(tool):
    folder, redacted = (
        with_servers_and_skills().write(tool.folder / "projects"),
        tool.folder / "redacted.jsonl",
    )
    tool.run("redact", folder, "-o", redacted)
    assert (
        tool.summary(redacted, "--by", "content")["groups"]
        == tool.summary(folder, "--by", "content")["groups"]
    )


def test_dropping_an_unused_server_saves_what_carrying_it_cost(tool):
    fixes = profiled(tool, with_servers_and_skills())["fixes"]
    saved = {each["name"]: each["saved_usd"] for each in fixes}["drop_unused_servers"]
    assert saved == pytest.approx(3000 * (20 + 1 + 1) / 1e6, rel=0.005)


@pytest.mark.parametrize("format", ["table", "markdown", "json", "csv", "parquet", "html"])
def test_no_format_shows_a_private_name(tool, format):
    folder, report = with_servers_and_skills().write(tool.folder / "projects"), tool.folder / "report"
    tool.run("profile", folder, "--by", "content", "--all", "--format", format, "-o", report)
    shown = pl.read_parquet(report).write_csv() if format == "parquet" else report.read_text(encoding="utf-8")
    assert "hmac:" in shown
    assert not [word for word in ("stockroom", "forecast", "sowing", "frost", "gardener") if word in shown]


def test_the_table_fits_80_columns_and_exports_hold_every_row(tool):
    folder = with_servers_and_skills().write(tool.folder / "projects")
    table = tool.run("profile", folder, "--by", "content").stdout
    assert "Carried and never used (1 MCP server, 1 skill)" in table
    assert max(map(len, table.splitlines())) <= 80
    exported = tool.run("profile", folder, "--by", "content", "--format", "csv").stdout
    usd = sum(float(row["cost_usd"]) for row in csv.DictReader(io.StringIO(exported)))
    assert usd == pytest.approx(input_usd(tool.summary(folder)), abs=2e-6)


def _switch_model(session, size):
    session.model = "claude-sonnet-4-5" if session.model != "claude-sonnet-4-5" else "seedling-7b"
    session.rebuild().context += size


def _grow_unseen(session, size):
    session.context = max(session.context + size - 2000, 100)


_STEPS = [
    lambda session, size: session.call("Read", size, thinking=size // 7),
    lambda session, size: session.answer(size).prompt(),
    lambda session, size: session.prompt().answer().rewind().prompt(size),
    lambda session, size: session.compact(size, logs_call=size % 2),
    lambda session, size: session.microcompact(min(size, session.context // 2)),
    lambda session, size: session.wait(size),
    lambda session, size: session.rebuild(8 * size),
    lambda session, size: session.mcp_server("forecast", size),
    lambda session, size: session.subagent(lambda agent: agent.call("Grep", size).answer(), ttl="1h"),
    _switch_model,
    _grow_unseen,
]
_EDITS = [
    lambda conversation: conversation.call(count=2),
    lambda conversation: conversation.ask(),
    lambda conversation: conversation.tools.reverse(),
    lambda conversation: conversation.messages.__delitem__(slice(2, 4)),
    lambda conversation: conversation.system.clear(),
    lambda conversation: None,
]
_COUNTS = st.integers(0, 9000)


@given(
    steps=st.lists(st.tuples(st.sampled_from(_STEPS), st.integers(1, 4000)), max_size=14),
    edits=st.lists(st.tuples(st.sampled_from(_EDITS), st.none() | st.tuples(*[_COUNTS] * 3)), max_size=6),
    filters=st.sampled_from([(), ("--since", "2027-01-04T09:00:15Z"), ("--model", "opus")]),
)
def test_rows_sum_to_the_input_cost(tmp_path, steps, edits, filters):
    tool, session, conversation = (
        Tool(Path(tempfile.mkdtemp(dir=tmp_path))),
        Session().prompt().call(),
        Conversation(),
    )
    for step, size in steps:
        step(session, size)
    records = [conversation.request(), conversation.call().request()]
    for edit, usage in edits:
        edit(conversation)
        records.append(conversation.request(usage=usage))
    tool.write(records, "mixed/capture.jsonl")
    summary = profiled(tool, session.answer().write(tool.folder / "mixed"), *filters)
    rows = summary["groups"]
    assert sum(row["cost_usd"] or 0 for row in rows) == pytest.approx(input_usd(summary), abs=2e-6)
    assert sum(row["carried_tokens"] for row in rows) == pytest.approx(
        summary["totals"]["input_tokens"], abs=len(rows)
    )
    assert all((row["cost_usd"] or 0) >= 0 for row in rows)
