"""The part of a profile that says what missed, what it cost and what to do."""

import shlex

from prefix_audit.reports.documents.model import Document, Heading, Item, Line, Table
from prefix_audit.reports.documents.phrases import dollars, percent, saving, tokens
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.summary import Findings, Misses, Summary
from prefix_audit.whatif.scenarios import Scenario
from prefix_audit.wording import counted

_MOST_MISSES = 3
_HEADINGS = {
    "avoidable": "Avoidable misses",
    "conditional": "Misses only if the backend keeps the attribution block",
}
# A finding that only foretells a miss is left out once that miss is listed.
_FORETELLS = {"dynamic_before_breakpoint": "dynamic_system_value"}


def _loss(misses: Misses) -> tuple[str, str]:
    is_recorded = misses.recorded == misses.requests
    cost = "" if misses.lost_usd is None else dollars(misses.lost_usd, is_exact=is_recorded)
    return f"{tokens(misses.lost_tokens, is_exact=is_recorded)} tokens", cost


def _diff_command(misses: Misses, options: ReportOptions) -> list[str]:
    before, after = misses.compared_with, misses.source
    if not (before and misses.segment and {before.file, after.file} <= set(options.typed_files)):
        return []
    return [f"prefix-audit diff {shlex.quote(str(before))} {shlex.quote(str(after))}"]


def _miss_item(number: int, misses: Misses, options: ReportOptions) -> Item:
    command = _diff_command(misses, options)
    facts = [f"{counted(misses.requests, 'request')} lost {', '.join(filter(None, _loss(misses)))}"]
    facts += [f"changed at {misses.path}"] if misses.path else []
    facts += [] if command else [f"see {misses.source}"]
    details = ["; ".join(facts), f"Fix: {misses.remedy}"]
    return Item(f"{number}. {misses.title}", misses.code, details, [*misses.lines, *command])


def _ranked(summary: Summary, kind: str, options: ReportOptions) -> Document:
    listed = [each for each in summary.misses if each.kind == kind]
    if not listed:
        return [Heading(_HEADINGS[kind]), Line("None.", "good")] if kind == "avoidable" else []
    shown = listed if options.lists_everything else listed[:_MOST_MISSES]
    items = [_miss_item(number, each, options) for number, each in enumerate(shown, 1)]
    rest = ", ".join(f"{each.code} ({each.requests:,})" for each in listed[len(shown) :])
    return [Heading(_HEADINGS[kind]), *items, *([Line(f"Also {rest}; --all shows them.")] if rest else [])]


def _expected_row(misses: Misses) -> tuple[str, ...]:
    return (
        misses.code,
        counted(misses.requests, "request"),
        *(_loss(misses) if misses.lost_tokens else ("", "")),
    )


def _finding_item(found: Findings) -> Item:
    where = f"{found.severity}: {counted(found.requests, 'request')}, first {found.source} at {found.path}"
    if found.explained_refusals:
        where += f"; explains {counted(found.explained_refusals, 'recorded 400')}"
    return Item(found.title, found.code, [where, f"Fix: {found.remedy}"])


def _fix_line(fix: Scenario, summary: Summary) -> Line:
    rates = f"{percent(fix.hit_rate_before)} to {percent(fix.after.hit_rate)}"
    text = f"{fix.title}: saves {saving(fix)}; hit rate from {rates}"
    text += ", if the backend keeps it." if fix.conditional else "."
    is_explained = any(each.remedy == fix.how and each.kind != "expected" for each in summary.misses)
    return Line(text if is_explained else f"{text} {fix.how}")


def misses_and_findings(summary: Summary, options: ReportOptions) -> Document:
    parts = [*_ranked(summary, "avoidable", options), *_ranked(summary, "conditional", options)]
    if expected := [each for each in summary.misses if each.kind == "expected"]:
        is_unexplained = any(each.code in ("unknown", "provider_side") for each in expected)
        title = "Expected and unexplained misses" if is_unexplained else "Expected misses"
        parts += [Heading(title), Table(["", ">", ">", ">"], list(map(_expected_row, expected)))]
    if costly := next((each for each in expected if each.lost_tokens), None):
        parts.append(Line(f"For advice: prefix-audit explain {costly.code}", "dim"))
    listed = {each.code for each in summary.misses}
    notable = [
        each
        for each in summary.findings
        if each.severity != "info" and _FORETELLS.get(each.code) not in listed
    ]
    if findings := summary.findings if options.lists_everything else notable:
        parts += [Heading("Findings"), *map(_finding_item, findings)]
    return parts


def best_fixes(summary: Summary, options: ReportOptions) -> Document:
    fixes = summary.fixes if options.lists_everything else summary.fixes[:1]
    return (
        [Heading("Fix this first (from a replay)"), *(_fix_line(fix, summary) for fix in fixes)]
        if fixes
        else []
    )
