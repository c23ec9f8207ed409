"""The tables that CSV and Parquet exports hold."""

from functools import cache

import polars as pl

from prefix_audit.accounts.frames import TOKEN_COLUMNS
from prefix_audit.accounts.layout import all_leaves
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.prefix.segments import KINDS, bucket_of
from prefix_audit.results.record import SCHEMA_VERSION

_REQUESTS = (
    *("file", "line", "timestamp", "request_id", "session", "thread", "scope", "provider", "model"),
    *("client_version", "count_method", "status", "total_input", "failed", "follow_up", "read_tokens"),
    *("write_tokens", "output_tokens", "ttft_ms", "cost_usd", "lost_usd", "stability_score"),
    *("expected_read_tokens", "lost_tokens", "expected_hit", "actual_hit", "avoidable", "conditional"),
    *("miss_reason", *TOKEN_COLUMNS, *ScoreTerms.__struct_fields__, "day"),
    *("miss_class", "evidence", "trigger", "likely", "introduced_by"),
    *("route", "team", "user", "key", "project", "agent"),
)
_SEGMENTS = {
    "file": pl.String,
    "line": pl.Int64,
    **dict.fromkeys(("id", "type", "bucket"), pl.String),
    "tokens": pl.Int64,
    "hmac": pl.String,
    "cacheable": pl.Boolean,
    "stability": pl.String,
}


def requests_table(ledger: Ledger) -> pl.DataFrame:
    return ledger.requests.select(_REQUESTS)


def segments_table(ledger: Ledger) -> pl.DataFrame:
    hmac = cache(ledger.audit.namer.hmac)
    rows = [
        (
            source.file,
            source.line,
            leaf.id,
            kind.type,
            bucket_of(leaf.kind),
            leaf.tokens,
            hmac(leaf.digest),
            kind.cacheable,
            kind.stability,
        )
        for judged, inspection in zip(ledger.judged, ledger.inspections, strict=True)
        if inspection and (source := judged.request.source)
        for leaf in all_leaves(inspection.accounts, inspection.prompt)
        if (kind := KINDS[leaf.kind])
    ]
    return pl.DataFrame(rows, schema=_SEGMENTS, orient="row")


def stamped(table: pl.DataFrame, key_id: str) -> pl.DataFrame:
    return table.with_columns(key_id=pl.lit(key_id), schema_version=pl.lit(SCHEMA_VERSION, pl.Int64))
