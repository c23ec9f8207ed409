"""Recognise the files that this program writes, so that a rerun replaces those and nothing else."""

import re
from contextlib import suppress
from pathlib import Path

import orjson

_OPENING_BYTES = 4096
# An opening in bold is Markdown's.
_READABLE = (
    rb"(?:\*\*)?(?:[\d,]+ requests? in [\d,]+ (?:thread|conversation)"
    rb"|prefix-audit: (?:passed|failed|not )"
    rb"|(?:The (?:model|capture|replay) .*|(?:### )?Before)\s+(?:\*\*)?[\d,]+ requests? in "
    # The names of a diff's two requests may be wrapped over several lines.
    rb"|(?:.+\n){0,4}.*\d\s+-(?:>|&gt;)\s(?:.+\n){1,5}\n?Provider: )"
)
_STAMP = rb'"schema_version": ?\d+,\s*"(?:key_id|summary)"'
# How each kind of output opens, in this release and in every earlier one.
_OPENINGS = {
    "table": _READABLE,
    "markdown": _READABLE,
    "json": rb'\{\n\s*(?:(?:"(?:summary|before)": \{\s*)?%s|"passed": \w+,\s*"violations")' % _STAMP,
    "jsonl": rb"\{%s" % _STAMP,
    "telemetry": rb'\{"schemaVersion":\d+,"keyId"',
    "html": rb"\s*<!doctype html>[\s\S]*<title>prefix-audit",
    "csv": rb".*,key_id,schema_version\b",
    "parquet": rb"PAR1",
    "sarif": rb'\{\s*"\$schema": "[^"]*sarif[\s\S]*"driver": \{\s*"name": "prefix-audit"',
    "junit": rb'<\?xml .*\s*<testsuites>\s*<testsuite [^>]*name="prefix-audit"',
    "github": rb"::(?:error|warning|notice) |prefix-audit: (?:passed|failed|not )",
    "prometheus": rb"# HELP prefix_audit_",
    "redacted": rb'\{"prefix_audit_redacted":',
    "audit": rb'\{"version":\d+,"key_id":"\w+","source":',
}


def is_kind(path: Path, kind: str) -> bool:
    """Whether this program wrote the file in that format. Stabilized bodies have no signature."""
    with path.open("rb") as stream:
        opening = stream.read(_OPENING_BYTES)
    if kind not in _OPENINGS or not re.match(_OPENINGS[kind], opening):
        return False
    return kind != "parquet" or _has_our_columns(path)


def _has_our_columns(path: Path) -> bool:
    import polars as pl

    with suppress(pl.exceptions.PolarsError), path.open("rb") as stream:
        return {"key_id", "schema_version"} <= pl.read_parquet_schema(stream).keys()
    return False


def is_described_by(bodies: Path, audit: Path) -> bool:
    """Stabilized bodies look like a capture, so only their audit records, one a line, tell them from one."""
    if not (audit.is_file() and is_kind(audit, "audit")):
        return False
    with suppress(ValueError), bodies.open("rb") as lines, audit.open("rb") as records:
        # Release 0.1.0 recorded no lengths.
        return all(
            orjson.loads(record).get("body_bytes", len(line)) == len(line)
            for line, record in zip(lines, records, strict=True)
        )
    return False
