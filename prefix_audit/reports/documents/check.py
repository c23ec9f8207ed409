"""The gate's verdict, for a log or a pull request."""

from prefix_audit.gate.gatekeeper import Gate
from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.model import Document, Heading, Item, Line
from prefix_audit.reports.documents.profile import headline, stability
from prefix_audit.reports.options import ReportOptions
from prefix_audit.wording import counted


def verdict(gate: Gate) -> str:
    if skipped := gate.summary.read.skipped:
        return f"prefix-audit: not checked in full, {counted(skipped, 'record')} could not be read"
    return (
        "prefix-audit: passed"
        if gate.passed
        else f"prefix-audit: failed, {counted(len(gate.violations), 'problem')}"
    )


def describe(gate: Gate, options: ReportOptions) -> Document:
    parts: Document = [
        Line(verdict(gate), "good" if gate.passed else "bad"),
        *phrases.what_was_read(gate.summary),
        *headline(gate.summary),
        *stability(gate.summary),
    ]
    if gate.violations:
        parts.append(Heading("Problems"))
    parts += [
        Item(str(each.source), each.rule, [each.message, f"Fix: {each.remedy}"]) for each in gate.violations
    ]
    return [
        *parts,
        Heading(""),
        *(Line(f"Not compared: {text}") for text in gate.not_compared),
        *phrases.notes(gate.summary),
    ]
