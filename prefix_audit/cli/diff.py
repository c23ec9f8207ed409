"""`diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from prefix_audit.cli.command import EXIT_FAILED, command
from prefix_audit.cli.options import AuditOptions, option
from prefix_audit.cli.profile import ReadableFormat
from prefix_audit.errors import AuditError

if TYPE_CHECKING:
    from prefix_audit.cli.session import Session
    from prefix_audit.diff.requests import Diff
    from prefix_audit.results.analysis import Comparison

_SIDE = "A request file, CAPTURE:LINE, or a whole capture."


def _split(argument: str) -> tuple[str, int | None]:
    path, _, line = argument.rpartition(":")
    return (
        (path, int(line)) if path and line.isdecimal() and not Path(argument).exists() else (argument, None)
    )


def _compare(session: "Session", arguments: tuple[str, str]) -> "Diff | Comparison":
    from prefix_audit.diff.requests import diff_requests, pick_requests

    sides = [_split(argument) for argument in arguments]
    inputs = {path: session.inputs([path], are_read_twice=True) for path in dict(sides)}
    picked = {}
    for path, found in inputs.items():
        lines = {line for each, line in sides if each == path and line is not None}
        is_file = len(found) == 1 and found[0].was_typed
        if lines and not is_file:
            raise AuditError(
                f"{path} is a folder, so it has no lines",
                "name a file in it; --reveal names shows their names",
            )
        picked[path] = list(pick_requests(found[0], lines, session.setup)) if is_file else []
    requests = [
        next(each for each in picked[path] if each.source.line == line) if line else picked[path][0]
        for path, line in sides
        if line or len(picked[path]) == 1
    ]
    if len(requests) == 2:
        return diff_requests(requests[0], requests[1], session.setup)
    if any(line for _, line in sides):
        raise AuditError(
            "one side is a single request and the other a whole capture", "give both a :LINE, or neither"
        )
    before, after = (session.profile(inputs[path]).summary for path, _ in sides)
    from prefix_audit.results.analysis import Comparison

    return Comparison(before, after)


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
    """
    from prefix_audit.cli.output import choose_format
    from prefix_audit.cli.session import Session

    session = Session(shared, choose_format(format, shared.output, get_args(ReadableFormat)))
    result = _compare(session, (before, after))
    session.report("diff", result)
    return EXIT_FAILED if exit_code and result.has_change else 0
