"""`diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from prefix_audit.cli.command import EXIT_FAILED, command
from prefix_audit.cli.options import AuditOptions, option
from prefix_audit.cli.profile import ReadableFormat
from prefix_audit.errors import AuditError

if TYPE_CHECKING:
    from prefix_audit.captures.inputs import Input
    from prefix_audit.cli.session import Session
    from prefix_audit.diff.requests import Diff
    from prefix_audit.pipeline import Setup
    from prefix_audit.results.analysis import Comparison

_Sides = list[tuple[str, int | None]]
_Inputs = dict[str, list["Input"]]
_SIDE = "A request file, CAPTURE:LINE, or a whole capture."


def _split(argument: str) -> tuple[str, int | None]:
    path, _, line = argument.rpartition(":")
    return (
        (path, int(line)) if path and line.isdecimal() and not Path(argument).exists() else (argument, None)
    )


def _file_of(place: str) -> str:
    """A request in a redacted file that was made from several is named FILE#hmac:...:LINE."""
    from prefix_audit.redaction.file import MEMBER

    return place if Path(place).exists() else place.partition(f"{MEMBER}hmac:")[0]


def _diff_requests(sides: _Sides, inputs: _Inputs, setup: "Setup") -> "Diff | None":
    from prefix_audit.diff.requests import diff_requests, pick_requests

    picked = {
        path: list(
            pick_requests(
                found[0], {line for each, line in sides if each == path and line is not None}, setup
            )
        )
        for path, found in inputs.items()
    }
    requests = [
        next(each for each in picked[path] if each.source.line == line) if line else picked[path][0]
        for path, line in sides
        if line or len(picked[path]) == 1
    ]
    return diff_requests(requests[0], requests[1], setup) if len(requests) == 2 else None


def _diff_redacted(sides: _Sides, inputs: _Inputs, setup: "Setup") -> "Diff | None":
    from prefix_audit.diff.requests import diff_redacted, pick_redacted
    from prefix_audit.pipeline import read_inputs

    readings = {path: read_inputs(found, setup) for path, found in inputs.items()}
    picked = [pick_redacted(readings[_file_of(path)].shards, path, line) for path, line in sides]
    if any(len(each) > 1 for each in picked):
        return None
    # Reading the two together checks that they share a key.
    both = read_inputs([found[0] for found in inputs.values()], setup)
    return diff_redacted([each[0] for each in picked], both.setup)


def _diff_captures(session: "Session", *captures: list["Input"]) -> "Comparison":
    before, after = map(session.profile, captures)
    from prefix_audit.diff.gateway import TwoSides, all_exchanges, could_be_two_sides
    from prefix_audit.pipeline import run_audit
    from prefix_audit.results.analysis import Analysis, Comparison

    if could_be_two_sides(before.audit, after.audit):
        both = Analysis(run_audit([*captures[0], *captures[1]], session.setup), before.filters)
        if gateway := all_exchanges(both.ledger):
            return TwoSides(before.summary, after.summary, gateway)
    return Comparison(before.summary, after.summary)


def _compare(session: "Session", arguments: tuple[str, str]) -> "Diff | Comparison":
    from prefix_audit.redaction.file import is_redacted

    sides = [_split(argument) for argument in arguments]
    paths = dict.fromkeys(_file_of(path) for path, _ in sides)
    inputs = {path: session.inputs([path], are_read_twice=True) for path in paths}
    folders = [path for path, found in inputs.items() if len(found) != 1 or not found[0].was_typed]
    for path in (path for path, line in sides if line is not None and path in folders):
        raise AuditError(
            f"{path} is a folder, so it has no lines", "name a file in it; --reveal names shows their names"
        )
    redacted = {is_redacted(found[0]) for found in inputs.values() if found}
    compare = _diff_redacted if True in redacted else _diff_requests
    if not folders and len(redacted) == 1 and (found := compare(sides, inputs, session.setup)):
        return found
    if any(line is not None for _, line in sides):
        if len(redacted) > 1:
            raise AuditError("only one of the two is redacted", "redact the other too, with the same key")
        raise AuditError(
            "one side is a single request and the other a whole capture", "give both a :LINE, or neither"
        )
    return _diff_captures(session, *(inputs[_file_of(path)] for path, _ in sides))


@command
def diff(
    before: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    after: Annotated[str, typer.Argument(metavar="B", help=_SIDE)],
    *,
    format: Annotated[ReadableFormat | None, option("Default: table.")] = None,
    exit_code: Annotated[
        bool, option("Exit with 1 if more than appended turns changed.", "--exit-code")
    ] = False,
    shared: AuditOptions,
) -> int:
    """Show what changed between two requests, or between two captures.

    \b
    prefix-audit diff turn1.json turn2.json
    prefix-audit diff captures.jsonl:13 captures.jsonl:14 --reveal text
    prefix-audit diff before.jsonl after.jsonl
    prefix-audit diff client.jsonl upstream.jsonl
    """
    from prefix_audit.cli.output import choose_format
    from prefix_audit.cli.session import Session

    session = Session(shared, choose_format(format, shared.output, get_args(ReadableFormat)))
    result = _compare(session, (before, after))
    session.report("diff", result)
    return EXIT_FAILED if exit_code and result.has_change else 0
