"""A diff of two requests, or of two whole captures side by side."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from prefix_audit.codes import CAUSES
from prefix_audit.diff.gateway import TwoSides
from prefix_audit.diff.requests import Diff
from prefix_audit.diff.segments import SegmentChange
from prefix_audit.reports.documents import gateway, phrases
from prefix_audit.reports.documents.model import Document, Heading, Item, Line, Table
from prefix_audit.reports.documents.phrases import UNKNOWN, dollars, percent, tokens
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Comparison
from prefix_audit.results.summary import Summary
from prefix_audit.tolerances import ANCHORED_OFFSET

_MOST_CHANGES, _MOST_FIELDS = 20, 8


def _lines_summary(facts: dict[str, Any]) -> list[str]:
    if not facts.get("first_line"):
        return []
    return [
        f"from line {facts['first_line']}: {facts['lines_removed']} removed, {facts['lines_added']} added"
    ]


def _change_item(change: SegmentChange) -> Item:
    facts = change.metadata
    tool = facts.get("tool_name") or facts.get("tool_name_hmac")
    title = f"{facts['segment_id']}{f', tool {tool}' if tool else ''}: {change.token_delta:+,} tokens"
    fields = [f"{each['change']}: {each['path']}" for each in facts.get("fields", [])]
    more = [f"and {len(fields) - _MOST_FIELDS} more fields"] * (len(fields) > _MOST_FIELDS)
    return Item(
        title,
        change.change_type,
        [*fields[:_MOST_FIELDS], *more, *_lines_summary(facts)],
        facts.get("lines", []),
    )


def _cure(diff: Diff) -> str:
    if diff.cured_by_stabilizing:
        return "Stabilizing would cure it."
    if (diff.shared_tokens_if_stabilized or 0) > diff.shared_tokens + ANCHORED_OFFSET.of(diff.shared_tokens):
        return (
            f"Stabilizing would only move the break, to after ~{diff.shared_tokens_if_stabilized:,} tokens."
        )
    return "Stabilizing would not cure it."


def _break(diff: Diff) -> Document:
    if not diff.miss_reason:
        return [Line("Nothing breaks the cache: the earlier request is a prefix of the later one.", "good")]
    cause, change = CAUSES[diff.miss_reason], diff.first_change
    details = (
        [f"The cache breaks at {change.path}, after ~{diff.shared_tokens:,} shared tokens."] if change else []
    )
    if diff.lost_tokens:
        cost = "" if diff.lost_usd is None else f", {dollars(diff.lost_usd, is_exact=False)}"
        details.append(f"Lost: {tokens(diff.lost_tokens, is_exact=False)} tokens{cost}.")
    details += ["Only if the backend keeps the attribution block; Anthropic's does not."] * diff.conditional
    details += [] if diff.cured_by_stabilizing is None else [_cure(diff)]
    return [Item(cause.title, diff.miss_reason, [*details, f"Fix: {diff.remedy}"])]


def _requests(diff: Diff, options: ReportOptions) -> Document:
    sizes = (
        tokens(count, is_exact=diff.tokens_are_recorded) for count in (diff.before_tokens, diff.after_tokens)
    )
    appended = f", of which ~{diff.appended_tokens:,} are appended turns" if diff.appended_tokens else ""
    parts: Document = [
        Line(f"{diff.before} -> {diff.after}", "strong"),
        Line(f"Provider: {diff.provider} ({diff.provider_reason})"),
        Line(f"Tokens: {' -> '.join(sizes)} ({diff.token_delta:+,}{appended})"),
        *(gateway.one_exchange(diff.gateway) if diff.gateway else [Heading("Cache"), *_break(diff)]),
        Heading("Changed segments, after stabilizing"),
        *(map(_change_item, diff.changes[:_MOST_CHANGES]) if diff.changes else [Line("None.")]),
    ]
    if len(diff.changes) > _MOST_CHANGES:
        parts.append(Line(f"And {len(diff.changes) - _MOST_CHANGES} more; --format json has them all."))
    named = {change.change_type for change in diff.changes}
    if on_wire := [each for each in diff.wire_changes if each.code not in named]:
        parts.append(Heading("Changes on the wire alone"))
    parts += [
        Item(each.path, each.code, _lines_summary(each.details), each.details.get("lines", []))
        for each in on_wire[:_MOST_FIELDS]
    ]
    if options.reveal != "text" and (diff.changes or diff.wire_changes):
        parts += [
            Heading(""),
            Line("Add --reveal names for names, or --reveal text for the changed lines.", "dim"),
        ]
    return parts


def _row(title: str, before: Any, after: Any, show: Callable[[Any], str]) -> tuple[str, ...]:
    if before is None or after is None:
        return title, *(UNKNOWN if value is None else show(value) for value in (before, after)), ""
    return (
        title,
        show(before),
        show(after),
        "" if before == after else f"{'+' if after > before else '-'}{show(abs(after - before))}",
    )


def _basis(summary: Summary) -> str:
    totals = summary.totals
    if totals.hit_rate is None:
        return UNKNOWN
    return f"partly {UNKNOWN}" if totals.unknown_read_requests else totals.basis


def _total_rows(before: Summary, after: Summary) -> Iterator[tuple[str, ...]]:
    in_dollars = partial(dollars, is_exact=all(map(phrases.is_cost_recorded, (before, after))))
    measures: list[tuple[str, str, Callable[[Any], str]]] = [
        ("requests", "requests", tokens),
        ("hit rate", "hit_rate", percent),
        ("refused (400)", "refused_rate", percent),
        ("first token, hit", "ttft_ms_hit", "{:,.0f} ms".format),
        ("first token, miss", "ttft_ms_miss", "{:,.0f} ms".format),
        ("cost", "cost_usd", in_dollars),
        ("lost to misses", "lost_usd", in_dollars),
        ("stability score", "stability_score", "{:.1f}".format),
    ]
    for title, field, show in measures:
        yield _row(title, getattr(before.totals, field), getattr(after.totals, field), show)
    yield "reads are", _basis(before), _basis(after), ""


def _captures(comparison: Comparison) -> Document:
    sides = before, after = comparison.before, comparison.after
    headers = ["", ">before", ">after", ">change"]
    parts: Document = []
    for title, summary in zip(("Before", "After"), sides, strict=True):
        parts += [Heading(title), *phrases.what_was_read(summary)]
    parts += gateway.all_exchanges(comparison.gateway) if isinstance(comparison, TwoSides) else []
    parts += [Heading("Totals"), Table(headers, list(_total_rows(before, after)))]
    old, new = ({each.title: each.mean_tokens for each in side.buckets} for side in sides)
    if old or new:
        parts += [
            Heading("Tokens (mean per request, estimated split)"),
            Table(headers, [_row(name, old.get(name), new.get(name), tokens) for name in old | new]),
        ]
    was, now = (
        {f"{each.code} ({'likely, ' * each.likely}{each.kind})": each.requests for each in side.misses}
        for side in sides
    )
    # A miss that is not listed may be among the requests that could not be judged.
    old_default, new_default = (None if side.totals.unjudged_requests else 0 for side in sides)
    rows = [_row(name, was.get(name, old_default), now.get(name, new_default), tokens) for name in now | was]
    parts += [Heading("Misses (requests)"), Table(headers, rows)]
    if worse := comparison.new_misses:
        parts += [
            Heading("What got worse"),
            *(
                Item(each.title, each.code, [f"For example {each.source}", f"Fix: {each.remedy}"])
                for each in worse
            ),
        ]
    return [
        *parts,
        Heading(""),
        *(Line(f"Note: {note}", "dim") for note in dict.fromkeys([*before.notes, *after.notes])),
    ]


def describe(result: Diff | Comparison, options: ReportOptions) -> Document:
    return _requests(result, options) if isinstance(result, Diff) else _captures(result)
