"""The bill's parts, groups and filters. Opus 5.5 costs $4, $5 to write, $0.20 to read, $20 out."""

import re
import time

import pytest

from fixtures.traffic import Conversation
from fixtures.transcripts import Session
from tests.support import FIXTURES


def test_the_five_parts_by_hand(tool):
    conversation = Conversation()
    capture = [
        conversation.request(usage=(10, 7000, 0)),
        conversation.call().request(usage=(10, 400, 7000)),
        conversation.call().request(after=900, usage=(10, 7800, 0)),
    ]
    summary = tool.summary(capture)
    in_millionths = {
        "output": 3 * 140 * 20,
        "fees": 0,
        "new_context": 30 * 4 + 7800 * 5,
        "carried_context": (7000 + 7400) * 0.2,
        "rebuilds": 7400 * (5 - 0.2),
    }
    assert summary["bill"] == pytest.approx({name: usd / 1e6 for name, usd in in_millionths.items()})
    assert sum(summary["bill"].values()) == pytest.approx(summary["totals"]["cost_usd"])


def test_an_unpriced_model_has_no_bill_and_a_partial_one_says_so(tool):
    private = Conversation("Count the seed trays.", "b", model="potting-shed-7b").request(usage=(10, 7000, 0))
    assert tool.summary([private])["bill"] is None
    both = tool.write([private, Conversation().request(usage=(10, 7000, 0))])
    assert "The bill (1 of 2 requests)" in tool.run("profile", both).stdout


def test_a_figure_that_needs_bodies_says_how_many_it_covers(tool):
    folder = Session().prompt().call().answer().write(tool.folder / "mixed")
    tool.write([Conversation().request()], "mixed/capture.jsonl")
    output = tool.run("profile", folder).stdout
    assert "Where the tokens go (mean of 1 of 3 requests" in output
    assert "of 100 over 1 of 3 requests" in output


def test_the_worst_conversation_stands_beside_the_mean(tool):
    scores = {}
    for record in tool.records(FIXTURES / "captures.jsonl"):
        scores.setdefault(record["thread"], []).append(record["stability_score"])
    means = {thread: sum(its) / len(its) for thread, its in scores.items()}
    totals = tool.summary(FIXTURES / "captures.jsonl")["totals"]
    assert totals["worst_thread"] == min(means, key=means.get)
    assert totals["worst_thread_score"] == pytest.approx(min(means.values()), abs=0.06)


@pytest.fixture
def sessions(tool):
    """In Claude Code's own folder. The older session is the dearer, and has fewer tokens."""
    old = (
        Session("old", project="/home/gardener/seed-shop", start=time.time() - 10 * 86400)
        .prompt()
        .answer(9000)
    )
    new = Session("new", start=time.time() - 7200, model="claude-haiku-4-5").prompt().call()
    new.subagent(lambda agent: agent.call().answer()).answer()
    for session in (old, new):
        session.write(tool.folder / "claude" / "projects")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLAUDE_CONFIG_DIR", str(tool.folder / "claude"))
        yield old, new


def count(tool, *arguments):
    return tool.json("profile", *arguments)["summary"]["totals"]["requests"]


def test_no_argument_reads_the_clients_folder_and_times_may_be_relative(tool, sessions):
    assert count(tool) == 6
    assert [count(tool, "--since", since) for since in ("3h", "7d", "yesterday", "2w")] == [5, 5, 5, 6]
    assert count(tool, "--until", "7d") == 1
    assert "no request passes" in tool.run("profile", "--since", "30m", code=2).stderr
    assert "7d" in tool.run("profile", "--since", "lately", code=2).stderr
    assert tool.json("simulate")["summary"]["totals"]["requests"] == 6


def test_groups_are_ranked_by_dollars_and_sum_to_the_bill(tool, sessions):
    def grouped(by):
        summary = tool.json("profile", "--by", by, "--reveal", "names")["summary"]
        assert sum(each["cost_usd"] for each in summary["groups"]) == pytest.approx(
            summary["totals"]["cost_usd"], abs=1e-5
        )
        return summary["groups"]

    assert [each["project"].rpartition("/")[2] for each in grouped("project")] == ["seed-shop", "nursery"]
    assert [(each["agent"], each["requests"]) for each in grouped("agent")] == [("main", 4), ("Explore", 2)]
    assert [each["session_name"] for each in grouped("session")] == [each.id for each in sessions]


def test_every_id_that_a_report_prints_selects_its_session(tool, sessions):
    old, _ = sessions
    hidden, shown = (
        tool.run("profile", "--by", "session", *more).stdout for more in ((), ("--reveal", "names"))
    )
    assert old.id not in hidden
    assert "seed-shop" not in hidden
    assert re.search(rf"{old.id}  \d{{4}}-\d\d-\d\d  .*seed-shop", shown)
    short = re.search(r"^([0-9a-f]{12}) ", hidden, re.MULTILINE)[1]
    [record] = tool.json("profile", "--until", "7d")["records"]
    thread = re.search(r" ([0-9a-f]{6}) ", tool.run("profile", "--until", "7d", "--turns").stdout)[1]
    for name in (old.id, short, record["session"], record["thread"], thread):
        assert count(tool, "--session", name) == 1


def test_output_that_is_partly_unknown_is_not_shown_as_the_whole(tool):
    conversation = Conversation()
    capture = [conversation.request(usage=(10, 7000, 0)), conversation.call().request()]
    assert "The output of 1 request is unknown" in tool.run("profile", tool.write(capture)).stdout
    assert re.search(r"\noutput +unknown", tool.run("profile", tool.write(capture[1:])).stdout)


def test_notes_on_requests_beside_a_capture_are_no_log(tool):
    tool.write([Conversation().request()], "run/capture.jsonl")
    changes = [{"path": f"messages[{number}]", "change": "edited"} for number in range(5)]
    tool.write({"model": "claude-opus-5-5", "messages": changes}, "run/notes.json")
    assert tool.summary(tool.folder / "run")["read"]["skipped"] == 0
