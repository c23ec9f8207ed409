"""Per-request results as polars columns. They hold ids, codes and counts, and never text."""

from collections.abc import Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import polars as pl
from msgspec import structs

from prefix_audit.accounts.layout import Accounts
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.prefix.segments import BUCKETS, SUB_BUCKETS
from prefix_audit.privacy.names import Namer
from prefix_audit.tokens.counter import ESTIMATE
from prefix_audit.verdicts.types import Judged

TOKEN_COLUMNS = (*BUCKETS, *SUB_BUCKETS.values())
CountMethod = Literal["provider_usage", "provider_count_tokens", "local_tokenizer", "diff_estimate"]
# Each column's type, and the attribute that it holds.
_Columns = dict[str, tuple[Any, str]]


def _named_alike(dtype: Any, names: str, prefix: str = "") -> _Columns:
    return {name: (dtype, prefix + name) for name in names.split()}


_LABELS: _Columns = {
    "file": (pl.String, "source.file"),
    "line": (pl.Int64, "source.line"),
    "timestamp": (pl.Float64, "started"),
    **_named_alike(pl.String, "request_id session session_name scope client_version route route_name"),
    **_named_alike(pl.String, "team user key project field", "owner."),
}
_FACTS: _Columns = {
    "status": (pl.Int64, "status"),
    "failed": (pl.Boolean, "has_failed"),
    "ttft_ms": (pl.Float64, "ttft_ms"),
}
_OF_USAGE: _Columns = {f"{name}_tokens": (pl.Int64, name) for name in ("read", "write", "output")}
_OF_VERDICT: _Columns = {
    "expected_read_tokens": (pl.Int64, "expected_read"),
    "lost_tokens": (pl.Int64, "lost_tokens"),
    **_named_alike(pl.Boolean, "expected_hit actual_hit"),
    "likely": (pl.Boolean, "is_likely"),
    "miss_reason": (pl.String, "reason"),
    **_named_alike(pl.String, "miss_class evidence trigger read_stopped introduced_by"),
}


def series_of(items: Sequence[Any], columns: _Columns) -> list[pl.Series]:
    """An item that is None gives nulls."""
    is_complete = all(items)

    def cells(path: str) -> list[Any]:
        value = attrgetter(path)
        return list(map(value, items)) if is_complete else [value(each) if each else None for each in items]

    return [pl.Series(name, cells(path), dtype) for name, (dtype, path) in columns.items()]


def count_method(request: Fingerprint) -> CountMethod:
    if request.usage:
        return "provider_usage"
    return "diff_estimate" if request.counter in (ESTIMATE, "") else "local_tokenizer"


def total_input(judged: Judged) -> int | None:
    usage, outcome = judged.request.usage, judged.outcome
    return usage.total if usage else outcome.total if outcome else None


def _agent(request: Fingerprint) -> str | None:
    return request.agent_type or (
        "subagent" if request.is_subagent else "main" if request.is_claude_code else None
    )


def _strings(name: str, values: Iterable[str | None]) -> pl.Series:
    return pl.Series(name, list(values), pl.String)


def facts_frame(judged: Sequence[Judged]) -> pl.DataFrame:
    requests = [each.request for each in judged]
    return pl.DataFrame(
        [
            *series_of(requests, _FACTS),
            _strings("thread", [each.turn.thread for each in judged]),
            _strings("count_method", map(count_method, requests)),
            pl.Series("total_input", list(map(total_input, judged)), pl.Int64),
            pl.Series("follow_up", [each.turn.previous is not None for each in judged]),
        ]
    )


def labels_frame(judged: Sequence[Judged], namer: Namer) -> pl.DataFrame:
    """What names a request, or a group of them."""
    requests, shown_model = [each.request for each in judged], cache(namer.model)
    frame = pl.DataFrame(
        [
            *series_of(requests, _LABELS),
            _strings("provider", [each.destination.provider for each in judged]),
            _strings("model", [shown_model(each.model) or None for each in requests]),
            _strings("agent", map(_agent, requests)),
        ]
    )
    moment = (pl.col("timestamp") * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    return frame.with_columns(timestamp=moment, day=moment.dt.date().cast(pl.String))


def verdicts_frame(judged: Sequence[Judged]) -> pl.DataFrame:
    usage = series_of([each.request.usage for each in judged], _OF_USAGE)
    frame = pl.DataFrame([*usage, *series_of([each.verdict for each in judged], _OF_VERDICT)])
    kind = pl.when(pl.col("expected_hit").is_not_null()).then(pl.col("miss_class").fill_null(""))
    return frame.with_columns(
        avoidable=kind.is_in(["avoidable", "conditional"]), conditional=kind == "conditional"
    )


def prefixes_frame(inspected: Sequence[tuple[Accounts, ScoreTerms] | None]) -> pl.DataFrame:
    scores = ("stability_score", *ScoreTerms.__struct_fields__)
    schema = {**dict.fromkeys(TOKEN_COLUMNS, pl.Int64), **dict.fromkeys(scores, pl.Float64)}
    if not any(inspected):
        return pl.DataFrame(schema=schema).clear(len(inspected))
    nulls = (None,) * len(schema)
    rows = [
        (*each[0].buckets.values(), each[1].score, *structs.astuple(each[1])) if each else nulls
        for each in inspected
    ]
    # polars takes several times the time and memory to read rows.
    return pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=True)), schema)
