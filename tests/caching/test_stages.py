"""A stage changes nothing that it is given, so running it again gives the same result."""

import pytest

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
