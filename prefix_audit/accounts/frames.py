"""The ledger as polars tables. They hold ids, codes and counts, and never text."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import polars as pl
from msgspec import structs

from prefix_audit.accounts.layout import all_leaves
from prefix_audit.accounts.ledger import Entry, Ledger
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.prefix.segments import BUCKETS, KINDS, SUB_BUCKETS, bucket_of
from prefix_audit.results.record import SCHEMA_VERSION, count_method

TOKEN_COLUMNS = (*BUCKETS, *SUB_BUCKETS.values())
GROUPS = {
    "session": "session",
    "model": "model",
    "client-version": "client_version",
    "day": "day",
    "cause": "miss_reason",
    "scope": "scope",
}


def _columns(dtype: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), dtype)


_REQUESTS = {
    "file": pl.String,
    "line": pl.Int64,
    "timestamp": pl.Float64,
    **_columns(pl.String, "request_id session thread scope provider model client_version count_method"),
    **_columns(pl.Int64, "status total_input"),
    **_columns(pl.Boolean, "failed follow_up"),
    **_columns(pl.Int64, "read_tokens write_tokens output_tokens"),
    **_columns(pl.Float64, "ttft_ms cost_usd lost_usd stability_score"),
    **_columns(pl.Int64, "expected_read_tokens lost_tokens"),
    **_columns(pl.Boolean, "expected_hit actual_hit avoidable conditional"),
    "miss_reason": pl.String,
    **dict.fromkeys(TOKEN_COLUMNS, pl.Int64),
    **dict.fromkeys(ScoreTerms.__struct_fields__, pl.Float64),
    # The recorded read or, failing that, the predicted one.
    "best_read_tokens": pl.Int64,
}


def _verdict_cells(entry: Entry) -> tuple[Any, ...]:
    if not (verdict := entry.turn.verdict):
        return (None,) * 7
    hits = verdict.expected_hit, verdict.actual_hit, verdict.is_avoidable, verdict.is_conditional
    return verdict.expected_read, verdict.lost_tokens, *hits, verdict.reason


def _request_rows(ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    shown_model = cache(ledger.audit.namer.model)
    for entry in ledger.entries:
        turn, request, usage, terms = entry.turn, entry.turn.request, entry.turn.request.usage, entry.terms
        yield (
            *(request.source.file, request.source.line, request.started, request.request_id),
            *(request.session, turn.thread, request.scope, turn.provider),
            *(
                shown_model(request.model) if request.model else None,
                request.client_version,
                count_method(turn),
            ),
            *(request.status, entry.total, request.has_failed, turn.previous is not None),
            *((usage.read, usage.write, usage.output) if usage else (None, None, None)),
            *(request.ttft_ms, entry.usd, entry.lost_usd, terms.score if terms else None),
            *_verdict_cells(entry),
            *(entry.accounts.buckets.values() if entry.accounts else [None] * len(TOKEN_COLUMNS)),
            *(structs.astuple(terms) if terms else [None] * len(ScoreTerms.__struct_fields__)),
            entry.bill.read if entry.bill else None,
        )


def requests_frame(ledger: Ledger) -> pl.DataFrame:
    frame = pl.DataFrame(list(_request_rows(ledger)), schema=_REQUESTS, orient="row")
    moment = (pl.col("timestamp") * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    return frame.with_columns(timestamp=moment, day=moment.dt.to_string("%Y-%m-%d"))


def segments_frame(ledger: Ledger) -> pl.DataFrame:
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
        for entry in ledger.entries
        if entry.accounts and entry.turn.outcome and (source := entry.turn.request.source)
        for leaf in all_leaves(entry.accounts, entry.turn.outcome.prompt)
        if (kind := KINDS[leaf.kind])
    ]
    schema = {
        "file": pl.String,
        "line": pl.Int64,
        **_columns(pl.String, "id type bucket"),
        "tokens": pl.Int64,
        "hmac": pl.String,
        "cacheable": pl.Boolean,
        "stability": pl.String,
    }
    return pl.DataFrame(rows, schema=schema, orient="row")


def known_sum(values: pl.Expr) -> pl.Expr:
    """polars sums nothing to zero; here it stays unknown."""
    return pl.when(values.count() > 0).then(values.sum())


def measures() -> dict[str, pl.Expr]:
    """What is reported of any set of requests."""
    served, read = ~pl.col("failed"), pl.col("best_read_tokens")
    is_certain = pl.col("avoidable") & ~pl.col("conditional")
    return {
        "requests": pl.len(),
        "input_tokens": known_sum(pl.col("total_input").filter(served)),
        "hit_rate": (known_sum(read) / pl.col("total_input").filter(read.is_not_null()).sum()).round(4),
        "avoidable_misses": is_certain.sum(),
        "lost_tokens": known_sum(pl.col("lost_tokens")),
        "lost_usd": known_sum(pl.col("lost_usd")).round(6),
        "cost_usd": known_sum(pl.col("cost_usd")).round(6),
        "stability_score": pl.col("stability_score").mean().round(1),
    }


def groups_frame(requests: pl.DataFrame, by: str) -> pl.DataFrame:
    groups = requests.group_by(GROUPS[by], maintain_order=True).agg(**measures())
    if by == "day":
        return groups.sort("day", nulls_last=True)
    return groups.sort(
        "lost_tokens" if by == "cause" else "input_tokens",
        descending=True,
        nulls_last=True,
        maintain_order=True,
    )


def stamped(frame: pl.DataFrame, key_id: str) -> pl.DataFrame:
    """A table as it is exported."""
    kept = frame.drop("best_read_tokens", strict=False)
    return kept.with_columns(key_id=pl.lit(key_id), schema_version=pl.lit(SCHEMA_VERSION, pl.Int64))
