"""The gate's verdict, for a log or a pull request."""

from prefix_audit.gate.result import Gate
from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.model import Document, Heading, Item, Line
from prefix_audit.reports.documents.profile import headline, stability
from prefix_audit.reports.options import ReportOptions
from prefix_audit.wording import counted


def verdict(gate: Gate) -> str:
    problems = f", {counted(len(gate.violations), 'problem')}" * bool(gate.violations)
    if gate.is_complete:
        return f"prefix-audit: {'passed' if gate.passed else 'failed'}{problems}"
    skipped = gate.summary.read.skipped
    unread = f", {counted(skipped, 'record')} could not be read" * bool(skipped)
    return f"prefix-audit: not checked in full{unread}{problems}"


def _section(title: str, parts: Document) -> Document:
    return [Heading(title), *parts] if parts else []


def describe(gate: Gate, options: ReportOptions) -> Document:
    problems: Document = [
        Item(str(each.source), each.rule, [each.message, f"Fix: {each.remedy}"]) for each in gate.violations
    ]
    gaps: Document = [
        Item(str(each.source), "unchecked", [each.message, f"Fix: {each.remedy}"]) for each in gate.unchecked
    ]
    return [
        Line(verdict(gate), "good" if gate.passed else "bad"),
        *phrases.what_was_read(gate.summary),
        *headline(gate.summary),
        *stability(gate.summary),
        *_section("Problems", problems),
        *_section("Not checked", gaps),
        *_section("Budgets met", [Line(each.message) for each in gate.budgets if each.passed]),
        Heading(""),
        *(Line(f"Not compared: {text}") for text in gate.not_compared),
        *phrases.notes(gate.summary),
    ]
