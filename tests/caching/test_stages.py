"""A stage changes nothing that it is given, so running it again gives the same result."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from fixtures import transcripts
from fixtures.traffic import START
from prefix_audit.cli.options import AuditOptions
from prefix_audit.cli.session import Session
from prefix_audit.replay.run import replay
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.filters import Filters
from prefix_audit.verdicts.judge import judge
from tests.support import FIXTURES


@pytest.fixture(params=["captures.jsonl", "projects"])
def analysis(request, tool):
    session = Session(AuditOptions(jobs=1), "json")
    return session.profile(session.inputs([str(FIXTURES / request.param)]))


def test_replaying_and_judging_again_give_the_same_verdicts(analysis):
    audit = analysis.audit
    again = judge(audit.traffic, audit.destinations, replay(audit.traffic, audit.destinations))
    assert [each.verdict for each in again] == [each.verdict for each in audit.judged]
    assert any(each.verdict and each.verdict.lost_tokens for each in again)


def test_what_ifs_and_filters_leave_the_audit_as_it_was(analysis):
    records, simulation = list(analysis.records()), analysis.simulate(["vllm"])
    assert len(list(Analysis(analysis.audit, Filters(session=records[0].thread)).records())) < len(records)
    again = Analysis(analysis.audit, Filters())
    assert list(again.records()) == records
    assert again.simulate(["vllm"]) == simulation


STEPS = {
    "call": lambda session: session.call(),
    "pause": lambda session: session.answer().wait(900).prompt(),
    "compact": lambda session: session.compact(),
    "shrink": lambda session: session.call(result=4000).microcompact(3000),
    "subagent": lambda session: session.subagent(lambda agent: agent.call().answer(), ttl="1h"),
    "lengthen": lambda session: setattr(session, "ttl", "1h"),
    "switch": lambda session: setattr(session, "model", "claude-haiku-4-5"),
}


@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(sorted(STEPS)), max_size=12))
def test_moving_a_prompt_on_equals_laying_it_out_anew(tool, steps):
    transcript = transcripts.Session().prompt().call().compact()
    for step in steps:
        STEPS[step](transcript)
    folder = transcript.answer().write(Path(tempfile.mkdtemp(dir=tool.folder)))
    with patch("prefix_audit.replay.run._can_move_on", return_value=False):
        plain = tool.records(folder), tool.json("simulate", folder)
    assert (tool.records(folder), tool.json("simulate", folder)) == plain


TIMED_STEPS = STEPS | {
    "work": lambda session: [session.call(result=50) for _ in range(45)],
    "dawdle": lambda session: [session.wait(140).call() for _ in range(6)],
    "ask": lambda session: session.answer().prompt(),
    "long pause": lambda session: session.answer().wait(3500).prompt(),
    "shorten": lambda session: setattr(session, "ttl", "5m"),
    "rewind": lambda session: session.answer().rewind().prompt(),
}


@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from(sorted(TIMED_STEPS)), max_size=8), min_size=1, max_size=2))
@example([["work", "pause", "work"]])
@example([["dawdle", "ask", "dawdle", "rewind"]])
@example([["work", "ask", "work", "work", "rewind"]])
def test_leaving_steady_turns_out_changes_no_saving(tool, sessions):
    folder = Path(tempfile.mkdtemp(dir=tool.folder))
    for number, steps in enumerate(sessions):
        transcript = transcripts.Session(f"session{number}", start=START + 700 * number, ttl="1h").prompt()
        for step in ("call", *steps, "call"):
            TIMED_STEPS[step](transcript)
        transcript.answer().write(folder)
    with patch("prefix_audit.whatif.steady._is_steady", return_value=False):
        plain = tool.json("simulate", folder)
    assert tool.json("simulate", folder) == plain
