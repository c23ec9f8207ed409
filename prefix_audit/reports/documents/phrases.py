"""Figures and phrases that several reports share. "~" marks an estimate."""

from prefix_audit.reports.documents.lessons import learned_rules
from prefix_audit.reports.documents.model import Document, Line
from prefix_audit.results.summary import Summary
from prefix_audit.whatif.scenarios import Scenario
from prefix_audit.wording import counted

UNKNOWN = "unknown"
_BASIS = {"recorded": "recorded", "predicted": "predicted", "mixed": "partly predicted"}


def tokens(count: int | None, *, is_exact: bool = True) -> str:
    return UNKNOWN if count is None else f"{'' if is_exact else '~'}{count:,}"


def dollars(usd: float | None, *, is_exact: bool = True) -> str:
    if usd is None:
        return UNKNOWN
    if 0 < abs(usd) < 0.0001:
        return "<$0.0001"
    return f"{'' if is_exact else '~'}{'-' * (usd < 0)}${abs(usd):,.{4 if 0 < abs(usd) < 0.00995 else 2}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def is_cost_recorded(summary: Summary) -> bool:
    return summary.totals.basis == "recorded" and not summary.totals.unknown_read_requests


def hit_rate(summary: Summary) -> str:
    totals = summary.totals
    return percent(totals.hit_rate) + ("" if totals.hit_rate is None else f" ({_BASIS[totals.basis]})")


def first_token(summary: Summary) -> str | None:
    times = {"a hit": summary.totals.ttft_ms_hit, "a miss": summary.totals.ttft_ms_miss}
    return ", ".join(f"{ms:,.0f} ms on {what}" for what, ms in times.items() if ms is not None) or None


def saving(scenario: Scenario) -> str:
    if scenario.saved_usd is None:
        return f"{tokens(scenario.saved_tokens, is_exact=False)} tokens"
    return dollars(scenario.saved_usd, is_exact=False)


def _period(summary: Summary) -> str:
    first, last = ((time or "")[:10] for time in (summary.totals.first_time, summary.totals.last_time))
    return first and (f", on {first}" if first == last else f", {first} to {last}")


def coverage(count: int, summary: Summary) -> str:
    """Empty where a figure covers every request."""
    total = summary.totals.requests
    return "" if count == total else f"{count:,} of {counted(total, 'request')}"


def what_was_read(summary: Summary) -> Document:
    read, totals = summary.read, summary.totals
    files = f" from {counted(read.files, 'file')}" if read.files > 1 else ""
    others = {
        "failed attempt": totals.failed,
        "token-count call": read.token_count_calls,
        "other request": read.other_traffic,
        "duplicate": read.duplicates,
        "unrelated file": read.ignored_files,
    }
    failed, *rest = (counted(count, noun) if count else "" for noun, count in others.items())
    text = f"{counted(totals.requests, 'request')} in {counted(totals.threads, 'thread')}{files}"
    text += _period(summary)
    text += f", with {failed}" * bool(failed) + f"; left out: {', '.join(filter(None, rest))}" * any(rest)
    providers = "; ".join(f"{each.name} ({each.reason})" for each in summary.providers)
    skipped = [
        Line(f"Skipped {counted(count, 'record')}: {reason}", "bad")
        for reason, count in read.skip_reasons.items()
    ]
    return [Line(text, "strong"), *skipped, Line(f"Provider: {providers}")]


def notes(summary: Summary) -> Document:
    return [*learned_rules(summary), *(Line(f"Note: {note}", "dim") for note in summary.notes)]
