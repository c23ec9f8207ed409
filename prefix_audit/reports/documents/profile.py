"""The profile: what was read, where the tokens go, what missed, and what to fix first."""

from prefix_audit.accounts.ledger import Entry
from prefix_audit.accounts.score import WEIGHTS
from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.misses import best_fixes, misses_and_findings
from prefix_audit.reports.documents.model import Document, Heading, Line, Table
from prefix_audit.reports.documents.phrases import UNKNOWN, dollars, percent, tokens
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.summary import Part, Summary

_BAR_CELLS, _MOST_PARTS, _MOST_GROUPS = 30, 5, 30
_HOW_TO_REVEAL = "Names are HMACs: add --reveal names, or --reveal text for the changed lines."
_TERM_NAMES = ("churn", "dynamic", "order", "roles", "boundary")


def headline(summary: Summary) -> Document:
    totals = summary.totals
    cost = dollars(totals.cost_usd, is_exact=totals.basis == "recorded")
    if totals.cost_usd is not None and totals.output_tokens is None:
        cost += " (input only)"
    if totals.cost_usd is not None and totals.unpriced_requests:
        cost += f" ({totals.unpriced_requests:,} unpriced)"
    size = tokens(totals.input_tokens, is_exact=totals.tokens_are_recorded)
    if totals.counters and not totals.tokens_are_recorded:
        size += f" ({', '.join(totals.counters)})"
    rows = [
        ("Hit rate", phrases.hit_rate(summary), "Input tokens", size),
        ("Cost", cost, "Refused (400)", percent(totals.refused_rate)),
    ]
    parts: Document = [Table([""] * 4, rows)]
    if times := phrases.first_token(summary):
        parts.append(Line(f"First token after {times}"))
    if totals.stability_score is not None:
        terms = zip(_TERM_NAMES, WEIGHTS, totals.score_terms.values(), strict=True)
        points = ", ".join(f"{name} {round(weight * (term or 0), 1):g}" for name, weight, term in terms)
        parts.append(Line(f"Stability {totals.stability_score:.1f}/100; lost: {points}"))
    return parts


def _named(part: Part) -> str:
    is_plain_tool = part.kind == "tool" and not part.name.startswith("hmac:")
    return part.name if is_plain_tool else f"{part.kind} {part.name}".strip()


def token_buckets(summary: Summary) -> Document:
    if not summary.buckets:
        return []
    rows = [
        (
            each.title,
            "█" * round(each.share * _BAR_CELLS) or "▏",
            f"{each.mean_tokens:,}",
            f"{each.share:.0%}",
        )
        for each in summary.buckets
        if each.max_tokens
    ]
    largest = ", ".join(f"{_named(each)} {each.tokens:,}" for each in summary.largest[:_MOST_PARTS])
    parts: Document = [
        Heading("Where the tokens go (mean per request, estimated split)"),
        Table(["", "", ">", ">"], rows),
    ]
    return [*parts, Line(f"Largest: {largest}")] if largest else parts


def groups(summary: Summary, by: str | None, options: ReportOptions) -> Document:
    if not summary.groups:
        return []
    rows, is_recorded = [], summary.totals.basis == "recorded"
    for group in summary.groups if options.lists_everything else summary.groups[:_MOST_GROUPS]:
        name = str(next(iter(group.values())) or ("hit" if by == "cause" else UNKNOWN))
        figures = (
            tokens(group["input_tokens"], is_exact=summary.totals.tokens_are_recorded),
            percent(group["hit_rate"]),
            tokens(group["lost_tokens"], is_exact=is_recorded),
            dollars(group["cost_usd"], is_exact=is_recorded),
        )
        rows.append(
            (
                name.removeprefix("hmac-sha256:")[:12] if by == "session" else name,
                f"{group['requests']:,}",
                *figures,
            )
        )
    more = [Line(f"And {len(summary.groups) - len(rows):,} more; --all shows them.")] * (
        len(summary.groups) > len(rows)
    )
    return [
        Heading(f"By {by}"),
        Table([by or "", ">requests", ">input", ">hit rate", ">lost", ">cost"], rows),
        *more,
    ]


def _turn_row(entry: Entry, has_one_file: bool) -> tuple[str, ...]:
    turn, bill, verdict = entry.turn, entry.bill, entry.turn.verdict
    source, previous = turn.request.source, turn.previous.request.source if turn.previous else None
    after = "" if not previous else str(previous.line if previous.file == source.file else previous)
    result = (verdict.reason or "hit") + "?" * verdict.is_conditional if verdict else "not judged"
    return (
        str(source.line if has_one_file else source),
        after,
        turn.thread.partition(":")[2][:6],
        tokens(entry.total, is_exact=turn.request.usage is not None),
        tokens(bill.read, is_exact=bill.is_recorded) if bill else "",
        f"{entry.terms.score:.0f}" if entry.terms else "",
        f"failed: {turn.request.status or 'no status'}" if turn.request.has_failed else result,
    )


def describe(analysis: Analysis, options: ReportOptions) -> Document:
    summary = analysis.advised_summary
    parts = [*phrases.what_was_read(summary), *headline(summary)]
    if not summary.groups:
        parts += token_buckets(summary)
    parts += [
        *misses_and_findings(summary, options),
        *best_fixes(summary, options),
        *groups(summary, analysis.by, options),
    ]
    if options.lists_turns:
        has_one_file = len({turn.request.source.file for turn in analysis.audit.turns}) == 1
        rows = [_turn_row(entry, has_one_file) for entry in analysis.ledger.entries]
        parts += [
            Heading("Requests"),
            Table([">line", ">after", "thread", ">input", ">read", ">score", "verdict"], rows),
        ]
    hint = [Line(_HOW_TO_REVEAL, "dim")] if options.reveal == "none" and summary.buckets else []
    return [*parts, Heading(""), *phrases.notes(summary), *hint]
