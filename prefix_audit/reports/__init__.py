"""Turn results into bytes. A format is one function and one row in its command's table."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from prefix_audit.reports.options import ReportOptions

Writer = Callable[[Any, ReportOptions], Iterable[bytes]]

# Each is a function in this package, named so that a run loads only the one that it uses.
_RENDERERS = {"table": "terminal:render", "markdown": "markdown:render"}
_READABLE = _RENDERERS | {"json": "json_formats:as_it_is"}
WRITERS = {
    "profile": _RENDERERS
    | {
        "json": "json_formats:as_json",
        "jsonl": "json_formats:as_lines",
        "telemetry": "json_formats:as_telemetry",
        "html": "html.page:render",
        "csv": "tables:as_csv",
        "parquet": "tables:as_parquet",
        "prometheus": "prometheus:as_prometheus",
    },
    "diff": _READABLE,
    "simulate": _READABLE,
    "check": _READABLE | {"sarif": "ci:as_sarif", "junit": "ci:as_junit", "github": "ci:as_annotations"},
}


def writer(command: str, format: str) -> Writer:
    write: Writer = resolve_name(f"{__name__}.{WRITERS[command][format]}")
    if format not in _RENDERERS:
        return write
    describe = resolve_name(f"{__name__}.documents.{command}:describe")
    return lambda result, options: write(describe(result, options), options)
