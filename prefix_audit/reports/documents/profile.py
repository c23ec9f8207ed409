"""The profile: what was read, where the tokens go, what missed, and what to fix first."""

from typing import Any

from prefix_audit.accounts.charges import Charge
from prefix_audit.accounts.frames import total_input
from prefix_audit.accounts.ledger import Inspection
from prefix_audit.accounts.score import WEIGHTS
from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.content import content
from prefix_audit.reports.documents.misses import best_fixes, misses_and_findings
from prefix_audit.reports.documents.model import Document, Heading, Line, Table
from prefix_audit.reports.documents.phrases import UNKNOWN, dollars, percent, tokens
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.summary import Part, Summary
from prefix_audit.verdicts.types import Judged
from prefix_audit.wording import counted

_BAR_CELLS, _BILL_CELLS, _MOST_PARTS, _MOST_GROUPS = 30, 15, 5, 30
_HOW_TO_REVEAL = "Names are HMACs: add --reveal names, or --reveal text for the changed lines."
TERM_NAMES = (
    "edits to the prefix",
    "dynamic values",
    "reordered tools",
    "refused roles",
    "markers after dynamic values",
)
BILL_MEANINGS = {
    "new_context": "sent for the first time",
    "carried_context": "sent again, at the read rate",
    "rebuilds": "what cache misses cost on top",
    "output": "replies and thinking",
    "fees": "server tools and extra passes",
}


def headline(summary: Summary) -> Document:
    totals = summary.totals
    cost = dollars(totals.cost_usd, is_exact=phrases.is_cost_recorded(summary))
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
    if totals.unknown_read_requests:
        which = counted(totals.unknown_read_requests, "request")
        parts.append(Line(f"No cache counts for {which}: priced as uncached, and not in the hit rate."))
    if times := phrases.first_token(summary):
        parts.append(Line(f"First token after {times}"))
    return parts


def _bar(share: float, cells: int) -> str:
    return "█" * round(share * cells) or "▏" * bool(share)


def bill(summary: Summary) -> Document:
    totals = summary.totals
    if not (summary.bill and totals.cost_usd):
        return []
    rows = []
    for name, meaning in BILL_MEANINGS.items():
        usd = getattr(summary.bill, name)
        is_unknown = name in ("output", "fees") and bool(totals.input_only_requests) and not usd
        is_unknown |= name not in ("output", "fees") and totals.hit_rate is None
        figures = dollars(usd, is_exact=phrases.is_cost_recorded(summary)), f"{usd / totals.cost_usd:.0%}"
        bar = "" if is_unknown else _bar(usd / totals.cost_usd, _BILL_CELLS)
        rows.append((name.replace("_", " "), bar, *((UNKNOWN, "") if is_unknown else figures), meaning))
    priced = phrases.coverage(totals.requests - totals.unpriced_requests, summary)
    parts: Document = [
        Heading(f"The bill ({priced})" if priced else "The bill"),
        Table(["", "", ">", ">", ""], rows),
    ]
    if totals.input_only_requests and totals.output_tokens is not None:
        parts.append(
            Line(f"The output of {counted(totals.input_only_requests, 'request')} is unknown, and left out.")
        )
    return parts


def stability(summary: Summary) -> Document:
    totals = summary.totals
    if totals.stability_score is None:
        return []
    text = f"Prefix stability: {totals.stability_score:.1f} of 100"
    if scored := phrases.coverage(totals.whole_requests, summary):
        text += f" over {scored}"
    if totals.worst_thread and (totals.worst_thread_score or 0) < totals.stability_score:
        text += (
            f", and {totals.worst_thread_score:.1f} in the worst thread ({_short(totals.worst_thread, 6)})"
        )
    terms = zip(TERM_NAMES, WEIGHTS, totals.score_terms.values(), strict=True)
    lost = [
        f"{points:g} to {name}" for name, weight, term in terms if (points := round(weight * (term or 0), 1))
    ]
    return [Line(f"{text}. Points lost: {', '.join(lost)}." if lost else f"{text}.")]


def _short(hmac: str, length: int) -> str:
    return hmac.partition(":")[2][:length]


def _named(part: Part) -> str:
    is_plain_tool = part.kind == "tool" and not part.name.startswith("hmac:")
    return part.name if is_plain_tool else f"{part.kind} {part.name}".strip()


def token_buckets(summary: Summary) -> Document:
    if not summary.buckets:
        return []
    rows = [
        (
            each.title,
            _bar(each.share, _BAR_CELLS) or "▏",
            f"{each.mean_tokens:,}",
            f"{each.share:.0%}",
        )
        for each in summary.buckets
        if each.max_tokens
    ]
    largest = ", ".join(f"{_named(each)} {each.tokens:,}" for each in summary.largest[:_MOST_PARTS])
    whole = phrases.coverage(summary.totals.whole_requests, summary)
    parts: Document = [
        Heading(f"Where the tokens go (mean {f'of {whole}' if whole else 'per request'}, estimated split)"),
        Table(["", "", ">", ">"], rows),
    ]
    return [*parts, Line(f"Largest: {largest}")] if largest else parts


def _group_name(group: dict[str, Any], by: str) -> str:
    name = next(iter(group.values()))
    if name is None:
        return "no miss" if by == "cause" else UNKNOWN
    return str(group.get("route_name") or (_short(name, 12) if by in ("session", "route") else name))


def groups(summary: Summary, by: str | None, options: ReportOptions) -> Document:
    if not (summary.groups and by):
        return []
    if by == "content":
        return content(summary, options)
    rows: list[tuple[str, ...]] = []
    totals, is_recorded = summary.totals, summary.totals.basis == "recorded"
    shown = summary.groups if options.lists_everything else summary.groups[:_MOST_GROUPS]
    for group in shown:
        lost = dollars(group["lost_usd"], is_exact=is_recorded)
        figures = (
            f"{group['requests']:,}",
            tokens(group["input_tokens"], is_exact=totals.tokens_are_recorded),
            percent(group["hit_rate"]),
            lost if summary.bill else tokens(group["lost_tokens"], is_exact=is_recorded),
            dollars(group["cost_usd"], is_exact=phrases.is_cost_recorded(summary))
            + "+" * bool(group["cost_usd"] and group["unpriced_requests"]),
        )
        rows.append((_group_name(group, by), *figures))
        if group.get("session_name"):
            # On a line of its own, which the table leaves out of its columns.
            rows.append(
                ("  " + "  ".join(filter(None, (group["session_name"], group["day"], group["project"]))),)
            )
    more = len(summary.groups) - len(shown)
    return [
        Heading(f"By {by}"),
        Table([by, ">requests", ">input", ">hit rate", ">lost", ">cost"], rows),
        *[Line(f"And {more:,} more; --all shows them.")] * bool(more),
    ]


def _turn_row(
    judged: Judged, charge: Charge | None, inspection: Inspection | None, has_one_file: bool
) -> tuple[str, ...]:
    turn, request, verdict = judged.turn, judged.request, judged.verdict
    source, previous = request.source, turn.previous.request.source if turn.previous else None
    after = "" if not previous else str(previous.line if previous.file == source.file else previous)
    result = (
        (verdict.reason or "hit") + "?" * (verdict.is_conditional or verdict.is_likely)
        if verdict
        else "not judged"
    )
    return (
        str(source.line if has_one_file else source),
        after,
        _short(turn.thread, 6),
        tokens(total_input(judged), is_exact=request.usage is not None),
        tokens(charge.read, is_exact=charge.is_recorded) if charge else "",
        f"{inspection.terms.score:.0f}" if inspection else "",
        f"failed: {request.status or 'no status'}" if request.has_failed else result,
    )


def describe(analysis: Analysis, options: ReportOptions) -> Document:
    summary = analysis.advised_summary
    parts = [*phrases.what_was_read(summary), *headline(summary), *bill(summary)]
    parts += [*best_fixes(summary), *misses_and_findings(summary, options)]
    parts += groups(summary, analysis.by, options) or [*token_buckets(summary), *stability(summary)]
    if options.lists_turns:
        ledger = analysis.ledger
        has_one_file = len({each.request.source.file for each in ledger.judged}) == 1
        requests = zip(ledger.judged, ledger.charges, ledger.inspections, strict=True)
        rows = [_turn_row(*each, has_one_file) for each in requests]
        parts += [
            Heading("Requests"),
            Table([">line", ">after", "thread", ">input", ">read", ">score", "verdict"], rows),
        ]
    has_names = (
        summary.buckets or summary.groups or any("hmac:" in each.source.file for each in summary.misses)
    )
    hint = [Line(_HOW_TO_REVEAL, "dim")] if options.reveal == "none" and has_names else []
    return [*parts, Heading(""), *phrases.notes(summary), *hint]
