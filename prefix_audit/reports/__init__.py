"""Turn results into bytes. A format is one function and one row in its command's table."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from prefix_audit.reports import ci, json_formats, markdown, tables, terminal
from prefix_audit.reports.documents import check, diff, profile, simulate
from prefix_audit.reports.documents.model import Document
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis

Writer = Callable[[Any, ReportOptions], Iterable[bytes]]


def _json(result: Any, options: ReportOptions) -> Iterable[bytes]:
    return [msgspec.json.format(msgspec.json.encode(result)), b"\n"]


def _html(analysis: Analysis, options: ReportOptions) -> Iterable[bytes]:
    from prefix_audit.reports.html.page import render

    return render(analysis)


def _prometheus(analysis: Analysis, options: ReportOptions) -> Iterable[bytes]:
    from prefix_audit.reports.prometheus import as_prometheus

    return as_prometheus(analysis, options)


def _readable(describe: Callable[[Any, ReportOptions], Document]) -> dict[str, Writer]:
    return {
        "table": lambda result, options: terminal.render(describe(result, options), options),
        "markdown": lambda result, options: markdown.render(describe(result, options)),
        "json": _json,
    }


WRITERS: dict[str, dict[str, Writer]] = {
    "profile": _readable(profile.describe)
    | {
        "json": json_formats.as_json,
        "jsonl": json_formats.as_lines,
        "telemetry": json_formats.as_telemetry,
        "html": _html,
        "csv": tables.as_csv,
        "parquet": tables.as_parquet,
        "prometheus": _prometheus,
    },
    "diff": _readable(diff.describe),
    "simulate": _readable(simulate.describe),
    "check": _readable(check.describe)
    | {"sarif": ci.as_sarif, "junit": ci.as_junit, "github": ci.as_annotations},
}
