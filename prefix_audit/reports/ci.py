"""The gate's verdict as SARIF, JUnit XML and GitHub Actions annotations."""

from collections.abc import Iterator
from urllib.parse import quote
from xml.etree import ElementTree

from prefix_audit import __version__
from prefix_audit.captures.exchange import Source
from prefix_audit.codes import CODES
from prefix_audit.gate.result import RULES, Gate
from prefix_audit.jsonio import Json, pretty_json
from prefix_audit.privacy.masking import inert
from prefix_audit.reports.documents.check import verdict
from prefix_audit.reports.options import ReportOptions

_TITLES = RULES | {code: entry.title for code, entry in CODES.items()}


def _errors(gate: Gate) -> Iterator[tuple[str, str, Source]]:
    """What kept the check from being whole: its name, its message and its place."""
    yield from (("unchecked", f"{each.message} {each.remedy}", each.source) for each in gate.unchecked)
    read = gate.summary.read
    for reason, count in read.skip_reasons.items():
        first = next((each for each in read.first_skipped if each.reason == reason), read.first_skipped[0])
        yield "unreadable", f"{count:,} skipped: {reason}", first.source


def _budgets_met(gate: Gate) -> list[str]:
    return [each.message for each in gate.budgets if each.passed]


def _sarif_text(text: str) -> Json:
    # SARIF reads square brackets in a message as a link.
    return {"text": text.replace("[", r"\[").replace("]", r"\]")}


def _location(source: Source) -> list[Json]:
    place = {
        "artifactLocation": {"uri": quote(source.file.replace("\\", "/"))},
        "region": {"startLine": source.line},
    }
    return [{"physicalLocation": place}]


def as_sarif(gate: Gate, options: ReportOptions) -> list[bytes]:
    remedies = {each.rule: each.remedy for each in gate.violations}
    rules = [
        {"id": rule, "shortDescription": {"text": _TITLES[rule]}, "help": {"text": remedy}}
        for rule, remedy in remedies.items()
    ]
    notifications = [
        *(
            {"level": "error", "message": _sarif_text(text), "locations": _location(source)}
            for _, text, source in _errors(gate)
        ),
        *(
            {"level": "note", "message": _sarif_text(text)}
            for text in (*_budgets_met(gate), *gate.not_compared)
        ),
    ]
    run = {
        "tool": {"driver": {"name": "prefix-audit", "version": __version__, "rules": rules}},
        "invocations": [
            {
                "executionSuccessful": gate.is_complete,
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [
            {
                "ruleId": each.rule,
                "level": "error",
                "message": _sarif_text(each.message),
                "locations": _location(each.source),
            }
            for each in gate.violations
        ],
    }
    return [
        pretty_json(
            {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
        )
    ]


def as_junit(gate: Gate, options: ReportOptions) -> list[bytes]:
    cases = [
        *(("failure", each.rule, each.message, f"{each.source}\n{each.remedy}") for each in gate.violations),
        *(("error", name, text, str(source)) for name, text, source in _errors(gate)),
        *(("skipped", "not_compared", text, "") for text in gate.not_compared),
    ]
    counts = {
        name: str(sum(case[0] == tag for case in cases))
        for tag, name in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped"))
    }
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", counts, name="prefix-audit", tests=str(len(cases) + gate.passed)
    )
    if gate.passed:
        ElementTree.SubElement(suite, "testcase", classname="prefix-audit", name="check")
    for tag, name, message, details in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="prefix-audit", name=name)
        ElementTree.SubElement(case, tag, message=inert(message)).text = "\n".join(
            map(inert, details.split("\n"))
        )
    if met := _budgets_met(gate):
        ElementTree.SubElement(suite, "system-out").text = "\n".join(map(inert, met))
    ElementTree.indent(suites)
    return [ElementTree.tostring(suites, "utf-8", xml_declaration=True), b"\n"]


def _escaped(text: str, characters: str = "%") -> str:
    return "".join(f"%{ord(each):02X}" if each in characters else each for each in inert(text))


def _annotation(title: str, message: str, source: Source) -> str:
    return (
        f"::error file={_escaped(source.file, '%:,')},line={source.line},title={title}::{_escaped(message)}"
    )


def as_annotations(gate: Gate, options: ReportOptions) -> list[bytes]:
    met = "%0A".join(map(_escaped, _budgets_met(gate)))
    lines = [
        *(_annotation(each.rule, f"{each.message} {each.remedy}", each.source) for each in gate.violations),
        *(_annotation(*each) for each in _errors(gate)),
        # In one, since GitHub shows only ten notices of a step.
        *[f"::notice title=budgets met::{met}"] * bool(met),
        *(f"::notice title=not compared::{_escaped(text)}" for text in gate.not_compared),
        verdict(gate),
    ]
    return [line.encode() + b"\n" for line in lines]
