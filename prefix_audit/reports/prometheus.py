"""Counters in Prometheus's text format, for a textfile collector. A figure that is unknown has no sample."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from prefix_audit.accounts.charges import BILL_PARTS
from prefix_audit.accounts.groups import group_key, known_sum
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis

_SERVED, _MISSED = ~pl.col("failed"), pl.col("miss_reason").is_not_null()
_BASIS = {"basis": pl.when("is_recorded").then(pl.lit("recorded")).otherwise(pl.lit("predicted"))}
_IS_UNCOUNTED = pl.col("best_read_tokens").is_null()
_COST_BASIS = {"basis": pl.when(_IS_UNCOUNTED).then(pl.lit("uncached")).otherwise(_BASIS["basis"])}
_CAUSE = {"cause": pl.col("miss_reason"), "class": pl.col("miss_class"), "likely": pl.col("likely")}
_CAUSE |= {"introduced_by": pl.col("introduced_by")}
# Each counter's help, what each request adds to it, and its labels beside the model and the group.
_COUNTERS: dict[str, tuple[str, pl.Expr, dict[str, pl.Expr]]] = {
    "requests": ("Requests, failed ones too.", pl.col("failed").is_not_null(), {}),
    "failed_requests": ("Requests that failed.", pl.col("failed"), {}),
    "unpriced_requests": (
        "Served requests that no dollar figure covers.",
        _SERVED & pl.col("cost_usd").is_null(),
        {},
    ),
    "input_tokens": ("Input tokens, cached ones too.", pl.col("charged_tokens"), _BASIS),
    "cache_read_tokens": ("Input tokens read from the cache.", pl.col("best_read_tokens"), _BASIS),
    "cache_write_tokens": ("Input tokens written to the cache.", pl.col("best_write_tokens"), _BASIS),
    "output_tokens": ("Output tokens.", pl.col("output_tokens"), {}),
    "cost_dollars": ("The bill.", pl.col("cost_usd"), _COST_BASIS),
    **{
        f"{part}_dollars": (f"The bill's part `{part}`.", pl.col(f"{part}_usd"), _COST_BASIS)
        for part in BILL_PARTS
    },
    "misses": ("Cache misses.", pl.when(_MISSED).then(1), _CAUSE),
    "lost_tokens": ("Tokens that misses sent again.", pl.when(_MISSED).then("lost_tokens"), _CAUSE | _BASIS),
    "lost_dollars": ("What misses cost.", pl.when(_MISSED).then("lost_usd"), _CAUSE | _BASIS),
}
_OWN_LABELS = {*_BASIS, *_CAUSE, "model", "job", "instance"}


def _group_labels(by: str | None) -> dict[str, pl.Expr]:
    """The cause and the model are labels already, and content has a counter of its own."""
    if by in (None, "cause", "model", "content"):
        return {}
    name = re.sub(r"\W+", "_", by, flags=re.ASCII).strip("_")
    return {name if name[:1].isalpha() and name not in _OWN_LABELS else f"field_{name}": group_key(by)}


class _Counters(Collector):
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def collect(self) -> Iterator[CounterMetricFamily]:
        requests = self._analysis.ledger.requests
        shared = {"model": pl.col("model")} | _group_labels(self._analysis.by)
        for name, (help, value, own) in _COUNTERS.items():
            labels: Mapping[str, Any] = shared | own
            family = CounterMetricFamily(f"prefix_audit_{name}", help, labels=list(labels))
            # To Prometheus, an empty label is no label.
            cells = [each.cast(pl.String).fill_null("").alias(label) for label, each in labels.items()]
            sums = requests.group_by(cells).agg(known_sum(value).cast(pl.Float64).round(8).alias("sum of"))
            for *values, total in sorted(sums.drop_nulls().rows()):
                family.add_metric(values, total)
            yield family
        if self._analysis.by == "content":
            help = "What carrying each kind of content cost."
            family = CounterMetricFamily("prefix_audit_content_dollars", help, labels=["kind", "name"])
            rows = self._analysis.content.rows.group_by("kind", pl.col("name").fill_null(""))
            for *values, total in sorted(rows.agg(known_sum(pl.col("cost_usd"))).drop_nulls().rows()):
                family.add_metric(values, total)
            yield family
        skipped = self._analysis.audit.tally.skip_reasons.total()
        yield CounterMetricFamily("prefix_audit_skipped_records", "Records that could not be read.", skipped)


def as_prometheus(analysis: Analysis, options: ReportOptions) -> list[bytes]:
    registry = CollectorRegistry()
    registry.register(_Counters(analysis))
    return [generate_latest(registry)]
