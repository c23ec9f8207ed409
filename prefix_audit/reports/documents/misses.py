"""The part of a profile that says what missed, what it cost and what to do."""

import shlex

from prefix_audit.reports.documents.model import Document, Heading, Item, Line, Table
from prefix_audit.reports.documents.phrases import dollars, percent, saving, tokens
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.summary import Findings, Misses, Summary
from prefix_audit.whatif.scenarios import Scenario
from prefix_audit.wording import counted

_MOST_MISSES = 3
_LISTS = {"unexplained": "Unexplained misses", "expected": "Expected misses"}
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


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _miss_item(number: int, misses: Misses, summary: Summary, options: ReportOptions) -> Item:
    command = _diff_command(misses, options)
    facts = [f"{counted(misses.requests, 'request')} lost {', '.join(filter(None, _loss(misses)))}"]
    # The title already says that the model or the route changed.
    has_place = misses.path and misses.path not in ("model", "route") and not misses.likely
    facts += [f"changed at {misses.path}"] if has_place else []
    facts += [f"after {_counts(misses.triggers)}"] if misses.triggers else []
    facts += [f"introduced by the {_counts(misses.introduced_by)}"] if misses.introduced_by else []
    facts += [] if command else [f"see {misses.source}"]
    advised = next((f"{fix.name}, above." for fix in summary.fixes if fix.how == misses.remedy), None)
    details = ["; ".join(facts), f"Fix: {advised or misses.remedy}"]
    return Item(
        f"{number}. {'Likely: ' * misses.likely}{misses.title}",
        misses.code,
        details,
        [*misses.lines, *command],
    )


def _ranked(summary: Summary, kind: str, options: ReportOptions) -> Document:
    listed = [each for each in summary.misses if each.kind == kind]
    if not listed:
        totals = summary.totals
        is_certain = (
            totals.requests > totals.failed
            and not totals.unjudged_requests
            and all(each.kind != "unexplained" for each in summary.misses)
        )
        return [Heading(_HEADINGS[kind]), Line("None.", "good")] if kind == "avoidable" and is_certain else []
    shown = listed if options.lists_everything else listed[:_MOST_MISSES]
    items = [_miss_item(number, each, summary, options) for number, each in enumerate(shown, 1)]
    rest = ", ".join(f"{each.code} ({each.requests:,})" for each in listed[len(shown) :])
    return [Heading(_HEADINGS[kind]), *items, *([Line(f"Also {rest}; --all shows them.")] if rest else [])]


def _listed_row(misses: Misses) -> tuple[str, ...]:
    return (
        misses.code + " (likely)" * misses.likely,
        counted(misses.requests, "request"),
        *(_loss(misses) if misses.lost_tokens else ("", "")),
    )


def _finding_item(found: Findings) -> Item:
    where = f"{found.severity}: {counted(found.requests, 'request')}, first {found.source} at {found.path}"
    if found.explained_refusals:
        where += f"; explains {counted(found.explained_refusals, 'recorded 400')}"
    return Item(found.title, found.code, [where, f"Fix: {found.remedy}"])


def _fix_item(number: int, fix: Scenario, summary: Summary) -> Item:
    cost = summary.totals.cost_usd
    share = f" ({fix.saved_usd / cost:.0%} of the bill)" if fix.saved_usd and cost else ""
    rates = f"{percent(fix.hit_rate_before)} to {percent(fix.after.hit_rate)}"
    text = f"Saves {saving(fix)}{share}; hit rate from {rates}"
    text += ", if the backend keeps it." if fix.conditional else "."
    return Item(f"{number}. {fix.title}", fix.name, [text, fix.how])


def misses_and_findings(summary: Summary, options: ReportOptions) -> Document:
    parts = [*_ranked(summary, "avoidable", options), *_ranked(summary, "conditional", options)]
    for kind, title in _LISTS.items():
        if rows := [_listed_row(each) for each in summary.misses if each.kind == kind]:
            parts += [Heading(title), Table(["", ">", ">", ">"], rows)]
    others = [each for each in summary.misses if each.kind in _LISTS and each.lost_tokens]
    if costly := max(others, key=lambda each: each.lost_tokens, default=None):
        parts.append(Line(f"For {costly.code}: {costly.remedy}", "dim"))
    if unjudged := summary.totals.unjudged_requests:
        parts.append(Line(f"Too little is known to judge {counted(unjudged, 'request')}."))
    listed = {each.code for each in summary.misses}
    notable = [
        each
        for each in summary.findings
        if each.severity != "info" and _FORETELLS.get(each.code) not in listed
    ]
    if findings := summary.findings if options.lists_everything else notable:
        parts += [Heading("Findings"), *map(_finding_item, findings)]
    return parts


def best_fixes(summary: Summary) -> Document:
    items = [_fix_item(number, fix, summary) for number, fix in enumerate(summary.fixes, 1)]
    return [Heading("What to change (each replayed alone)"), *items] if items else []
