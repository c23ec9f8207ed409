"""Totals over any set of requests, and over each group that `--by` makes."""

import polars as pl

from prefix_audit.accounts.charges import BILL_PARTS

# Any other name is a header or field, whose value is in the column "field".
_COLUMNS = {"client-version": "client_version", "cause": "miss_reason"}
_NAMED_ALIKE = ("session", "model", "day", "scope", "project", "agent", "route", "team", "user", "key")
# What tells a reader which session or route an HMAC stands for.
_LABELS = {"session": ("session_name", "project", "day"), "route": ("route_name",)}


def known_sum(values: pl.Expr) -> pl.Expr:
    """polars sums nothing to zero; here it stays unknown."""
    return pl.when(values.count() > 0).then(values.sum())


def measures() -> dict[str, pl.Expr]:
    """What is reported of any set of requests."""
    served, read = ~pl.col("failed"), pl.col("best_read_tokens")
    return {
        "requests": pl.len(),
        "input_tokens": known_sum(pl.col("total_input").filter(served)),
        "hit_rate": (known_sum(read) / pl.col("total_input").filter(read.is_not_null()).sum()).round(4),
        "avoidable_misses": ((pl.col("miss_class") == "avoidable") & ~pl.col("likely")).sum(),
        "lost_tokens": known_sum(pl.col("lost_tokens")),
        "lost_usd": known_sum(pl.col("lost_usd")).round(6),
        "cost_usd": known_sum(pl.col("cost_usd")).round(6),
        "stability_score": pl.col("stability_score").mean().round(1),
        "unpriced_requests": (served & pl.col("cost_usd").is_null()).sum(),
    }


def bill_measures() -> dict[str, pl.Expr]:
    return {part: known_sum(pl.col(f"{part}_usd")).round(6) for part in BILL_PARTS}


def group_key(by: str) -> pl.Expr:
    return pl.col(_COLUMNS.get(by, by)) if by in _COLUMNS or by in _NAMED_ALIKE else pl.col("field").alias(by)


def groups_frame(requests: pl.DataFrame, by: str) -> pl.DataFrame:
    """The first column is the group. Days come in order, and all else by dollars."""
    totals = measures()
    key = group_key(by).alias("field") if by in totals else group_key(by)
    labels = {name: pl.col(name).drop_nulls().first() for name in _LABELS.get(by, ())}
    groups = requests.group_by(key, maintain_order=True).agg(**totals, **labels)
    if by == "day":
        return groups.sort("day", nulls_last=True)
    order = ("lost_usd", "lost_tokens") if by == "cause" else ("cost_usd", "input_tokens")
    return groups.sort(order, descending=True, nulls_last=True, maintain_order=True)
