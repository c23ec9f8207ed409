"""The requests as columns. The page selects rows and adds them up, and prices nothing."""

from collections.abc import Callable
from typing import Any

import polars as pl

from prefix_audit.accounts.charges import BILL_PARTS
from prefix_audit.accounts.groups import group_key
from prefix_audit.accounts.score import WEIGHTS, ScoreTerms
from prefix_audit.codes import CAUSES
from prefix_audit.jsonio import Json
from prefix_audit.prefix.segments import BUCKETS
from prefix_audit.reports.documents.phrases import UNKNOWN

# What requests can be selected and grouped by, under the name that the page's address uses.
_DIMENSIONS = {
    "conversation": ("Conversation", pl.col("thread")),
    "cause": ("Cause", pl.col("miss_reason")),
    "kind": ("Kind of miss", pl.col("miss_class")),
    **{
        name: (name.replace("-", " ").capitalize(), group_key(name))
        for name in "model route team user key project agent scope session client-version day".split()  # noqa: SIM905
    },
    "file": ("File", pl.col("file")),
}


def _figures() -> dict[str, pl.Expr]:
    col, served = pl.col, ~pl.col("failed")
    total, read = pl.when(served).then(col("total_input")), col("best_read_tokens")
    lost = pl.min_horizontal(col("lost_tokens").fill_null(0), total - read).clip(0)
    written = (col("best_write_tokens").fill_null(0) - lost).clip(0)
    is_counted = served & read.is_not_null()
    return {
        "time": col("timestamp").dt.epoch("ms"),
        "line": col("line"),
        "failure": pl.when(col("failed")).then(col("status").fill_null(0)),
        "input": total,
        "read": read,
        "expected_read": col("expected_read_tokens"),
        "output_tokens": col("output_tokens"),
        "lost": col("lost_tokens"),
        # The hit rate is `read` over this.
        "counted_input": pl.when(read.is_not_null()).then(col("total_input")),
        # With `read`, these make up a request's bar.
        "bar_lost": pl.when(is_counted).then(lost),
        "bar_written": pl.when(is_counted).then(written),
        "bar_uncached": pl.when(is_counted).then((total - read - lost - written).clip(0)),
        "bar_unknown": pl.when(read.is_null()).then(total),
        "cost": col("cost_usd"),
        "lost_usd": col("lost_usd"),
        **{part: col(f"{part}_usd").round(9) for part in BILL_PARTS},
        **{bucket: col(bucket) for bucket in BUCKETS},
        "score": col("stability_score"),
        **{
            term: (col(term) * weight).round(4)
            for term, weight in zip(ScoreTerms.__struct_fields__, WEIGHTS, strict=True)
        },
        "is_miss": col("miss_reason").fill_null("cold_start") != "cold_start",
        "is_likely": col("likely").fill_null(False),
        "is_follow_up": col("follow_up"),
        "is_predicted": ~col("is_recorded"),
        "is_estimated": served & (col("count_method") != "provider_usage"),
        "is_unpriced": served & col("cost_usd").is_null(),
        "is_uncounted": served & read.is_null(),
        "is_unjudged": served & col("expected_hit").is_null(),
    }


def packed(values: pl.Series) -> Any:
    """A column whose values are all the same is that one value."""
    values = values.cast(pl.Int8) if values.dtype == pl.Boolean else values
    return values[0] if values.n_unique() == 1 else values.to_list()


def figures(requests: pl.DataFrame) -> Json:
    return {each.name: packed(each) for each in requests.lazy().select(**_figures()).collect()}


def _named_by(requests: pl.DataFrame, column: str, name: str) -> Callable[[str], str]:
    names = dict(requests.select(column, name).drop_nulls().unique(column).iter_rows())
    return lambda value: names.get(value) or _short(value)


def _short(hmac: str) -> str:
    return hmac.partition(":")[2][:12]


def _dimension(title: str, values: pl.Series, label: Callable[[str], str], nothing: str) -> Json:
    known = values.drop_nulls().unique(maintain_order=True).to_list()
    codes = values.cast(pl.Enum(known)).to_physical().cast(pl.Int32).fill_null(len(known))
    nulls = bool(values.null_count())
    return {
        "title": title,
        "keys": [_short(each) if each.startswith("hmac-sha256:") else each for each in known] + [""] * nulls,
        "labels": [*map(label, known), *[nothing] * nulls],
        "codes": packed(codes),
    }


def dimensions(requests: pl.DataFrame, field: str | None) -> Json:
    """`field` is the header or field that `--by` names, if it names one."""
    labels: dict[str, Callable[[str], str]] = {
        "conversation": lambda thread: _short(thread)[:8],
        "cause": lambda code: CAUSES[code].title,
        "route": _named_by(requests, "route", "route_name"),
        "session": _named_by(requests, "session", "session_name"),
    }
    chosen = _DIMENSIONS | ({"field": (field, pl.col("field"))} if field else {})
    return {
        name: _dimension(
            title,
            requests.select(key).to_series(),
            labels.get(name, str),
            "no miss" if name in ("cause", "kind") else UNKNOWN,
        )
        for name, (title, key) in chosen.items()
    }
