"""The CI gate: hold a capture to the default rules, the budgets and a baseline."""

from collections import Counter
from collections.abc import Iterator

from prefix_audit.config import Budgets
from prefix_audit.gate.baseline import AnyBaseline
from prefix_audit.gate.budgets import hold_to_budgets
from prefix_audit.gate.coverage import period_coverage, unretried, verdict_coverage
from prefix_audit.gate.growth import hold_to_baseline
from prefix_audit.gate.result import REFUSED, Figure, Gap, Gate, Violation
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.summary import Summary
from prefix_audit.wording import counted

_LOWERED = "`prefix-audit profile` shows what lowers it."
_REMEDIES = {
    "min_score": _LOWERED,
    "min_hit_rate": _LOWERED,
    "max_tokens": "Shorten it, or raise the budget.",
    "growth": "If that is intended, run again with --update-baseline.",
}
# Each with the number of requests that have it.
_Problems = Iterator[tuple[Violation, int]]


def _misses_and_findings(summary: Summary, budgets: Budgets) -> _Problems:
    for misses in summary.misses:
        is_asked_for = misses.code in budgets.fail_on and misses.kind != "conditional" and not misses.likely
        if misses.is_certain or is_asked_for:
            at = f" at {misses.path}" if misses.path else ""
            about = "" if misses.recorded == misses.requests else "~"
            lost = f"{counted(misses.requests, 'request')} lost {about}{misses.lost_tokens:,} tokens"
            message = f"{misses.title}{at}: {lost}."
            yield Violation(misses.code, message, misses.remedy, misses.source), misses.requests
    for found in summary.findings:
        if found.severity == "error" or found.code in budgets.fail_on:
            message = f"{found.title}, at {found.path} in {counted(found.requests, 'request')}."
            yield Violation(found.code, message, found.remedy, found.source), found.requests


def _refusals(analysis: Analysis) -> _Problems:
    """A 400 that no finding explains, and that no retry got past."""
    explained = {
        judged
        for judged, inspection in zip(analysis.ledger.judged, analysis.ledger.inspections, strict=True)
        if inspection and any(finding.severity == "error" for finding in inspection.findings)
    }
    if refused := [
        each for each in unretried(analysis) if each.request.status == 400 and each not in explained
    ]:
        message = f"{counted(len(refused), 'request')} got a 400 that no retry got past."
        remedy = "Read the error in the capture's response."
        yield Violation(REFUSED, message, remedy, refused[0].request.source), len(refused)


def _problems(analysis: Analysis, budgets: Budgets) -> list[tuple[Violation, int]]:
    found = *_misses_and_findings(analysis.summary, budgets), *_refusals(analysis)
    return [(each, count) for each, count in found if each.rule not in budgets.allow]


def count_problems(analysis: Analysis, budgets: Budgets) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for violation, count in _problems(analysis, budgets):
        counts[violation.rule] += count
    return dict(counts)


def _likely_misses(summary: Summary, budgets: Budgets) -> Iterator[str]:
    for each in summary.misses:
        if each.likely and (each.kind == "avoidable" or each.code in budgets.fail_on):
            yield f"{each.code} is only likely in {counted(each.requests, 'request')}, and so fails nothing."


def run_gate(analysis: Analysis, budgets: Budgets, baseline: AnyBaseline | None) -> Gate:
    summary, counts = analysis.summary, count_problems(analysis, budgets)
    known = baseline.problems if baseline else {}
    violations = [
        each for each, _ in _problems(analysis, budgets) if counts[each.rule] > known.get(each.rule, 0)
    ]
    observed = [
        # A problem is a verdict, however little else could be judged.
        *(() if violations else verdict_coverage(analysis)),
        *period_coverage(analysis),
        *hold_to_budgets(analysis, budgets),
        *(hold_to_baseline(analysis, baseline, budgets.max_growth) if baseline else ()),
        *_likely_misses(summary, budgets),
    ]
    figures = [each for each in observed if isinstance(each, Figure)]
    gaps = [each for each in observed if isinstance(each, Gap)]
    violations += [
        Violation(each.rule, each.message, _REMEDIES[each.rule], each.source)
        for each in figures
        if not each.passed
    ]
    limits = [each for each in observed if isinstance(each, str)]
    return Gate(not (violations or gaps or summary.read.skipped), violations, figures, gaps, limits, summary)
