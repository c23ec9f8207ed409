"""Charge each request's input to the items that it carried, so that the rows sum to the input cost."""

from collections.abc import Iterator

import polars as pl
from msgspec import Struct

from prefix_audit.accounts.content.contexts import Contexts
from prefix_audit.accounts.content.spans import EMPTY, UNATTRIBUTED, Item, Spans, Stretch
from prefix_audit.accounts.content.unused import unused_servers, unused_skills
from prefix_audit.accounts.groups import known_sum
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.captures.exchange import Source

# A prompt is read up to some point, then written for an hour, then for five minutes, and then not cached.
_BAND_TOKENS = (
    pl.col("best_read_tokens"),
    pl.col("best_write_1h_tokens"),
    pl.col("best_write_tokens") - pl.col("best_write_1h_tokens"),
)
_BAND_RATES = ("read_rate", "write_1h_rate", "write_rate", "input_rate")
_MOST_ITEMS = 20
_ITEMS = {
    **dict.fromkeys(("kind", "name", "thread", "file", "path"), pl.String),
    "line": pl.Int64,
    **dict.fromkeys(("tokens", "carried_tokens", "unpriced_tokens", "cost_usd"), pl.Float64),
}


class CostlyItem(Struct):
    kind: str
    name: str | None
    source: Source
    # Its place in the request, where the line holds a whole one.
    path: str | None
    tokens: int
    carried_tokens: int
    cost_usd: float | None


class ContentCosts(Struct):
    # One for each kind and name, the costliest first.
    rows: pl.DataFrame
    costliest: list[CostlyItem]


class _Meter:
    """A request marks only the spans where its rate changes. One pass then hands the marks up each path."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        # For each span and all before it: how often it was carried, with a price and without, and the sum of
        # the rates. `_partly` is what a span owes where a rate changed inside it.
        self._priced, self._unpriced, self._rates, self._partly = ([0.0] * len(spans.ends) for _ in range(4))

    def carry_unpriced(self, stretch: Stretch) -> None:
        self._unpriced[stretch.tip] += stretch.scale

    def carry(self, stretch: Stretch, start: float, edges: list[float], rates: list[float]) -> None:
        """The rate is `rates[n]` from the edge before up to `edges[n]`, and the last one after them all."""
        spans, (tip, scale) = self._spans, stretch
        self._priced[tip] += scale
        self._rates[tip] += rates[-1] * scale
        for edge, before, after in zip(edges, rates, rates[1:], strict=False):
            place = min((edge - start) / scale, spans.ends[tip])
            if place > 0:
                span, step = spans.holding(tip, place), (before - after) * scale
                self._rates[spans.parents[span]] += step
                self._partly[span] += step * (place - spans.start(span))

    def readings(self) -> Iterator[tuple[int, float, float, float]]:
        """Each span that was carried, its priced and unpriced tokens, and its dollars."""
        spans, priced, unpriced, rates = self._spans, self._priced, self._unpriced, self._rates
        for span in range(len(spans.ends) - 1, EMPTY, -1):
            if priced[span] or unpriced[span]:
                parent, size = spans.parents[span], spans.size(span)
                priced[parent] += priced[span]
                unpriced[parent] += unpriced[span]
                rates[parent] += rates[span]
                yield (
                    span,
                    priced[span] * size,
                    unpriced[span] * size,
                    (rates[span] * size + self._partly[span]) / 1e6,
                )


def _metered(ledger: Ledger, contexts: Contexts) -> _Meter:
    spans = contexts.spans
    # One token long, so that it stretches to whatever a request has left over.
    leftover = spans.extend(EMPTY, [(UNATTRIBUTED, 1.0)])
    meter = _Meter(spans)
    edges = pl.concat_list(each.fill_null(0) for each in _BAND_TOKENS).list.eval(pl.element().cum_sum())
    requests = ledger.costs.select("charged_tokens", edges, pl.concat_list(_BAND_RATES))
    for judged, (tokens, its_edges, rates) in zip(ledger.judged, requests.iter_rows(), strict=True):
        if not (context := contexts.of.get(judged.turn)):
            continue
        start = 0.0
        for stretch in (*context, Stretch(leftover, max(tokens, its_edges[-1]) - contexts.tokens(context))):
            if stretch.tip == EMPTY or stretch.scale <= 0:
                continue
            if rates[-1] is None:
                meter.carry_unpriced(stretch)
            else:
                meter.carry(stretch, start, its_edges, rates)
            start += spans.tokens(stretch)
    return meter


def _items_frame(ledger: Ledger) -> pl.DataFrame:
    """A row for each item. Every request is laid out, and only those of the report are charged."""
    contexts, sums = Contexts(ledger.audit.judged), dict[Item, tuple[float, float, float]]()
    for span, priced, unpriced, usd in _metered(ledger, contexts).readings():
        item = contexts.spans.items[span]
        before = sums.get(item, (0.0, 0.0, 0.0))
        sums[item] = before[0] + priced, before[1] + unpriced, before[2] + usd
    rows = []
    for item, (priced, unpriced, usd) in reversed(sums.items()):
        file, line = (item.source.file, item.source.line) if item.source else (None, None)
        figures = contexts.first_tokens.get(item), priced + unpriced, unpriced, usd if priced else None
        rows.append((item.kind.value, item.name or None, item.thread, file, item.path, line, *figures))
    return pl.DataFrame(rows, schema=_ITEMS, orient="row").filter(pl.col("carried_tokens") > 0)


def _is_unused(ledger: Ledger) -> pl.Expr:
    kind, name, audit = pl.col("kind"), pl.col("name").fill_null(""), ledger.audit
    is_server = (kind == ContentKind.MCP_SERVER.value) & name.is_in(unused_servers(audit))
    return is_server | (kind == ContentKind.SKILL_LISTING.value) & name.is_in(unused_skills(audit))


def _ranked(frame: pl.DataFrame) -> pl.DataFrame:
    whole = pl.col("^.*tokens$").round().cast(pl.Int64)
    frame = frame.with_columns(whole, pl.col("cost_usd").round(10)).filter(pl.col("carried_tokens") > 0)
    return frame.sort("cost_usd", "carried_tokens", descending=True, nulls_last=True, maintain_order=True)


def content_costs(ledger: Ledger) -> ContentCosts:
    items, is_named = _items_frame(ledger), pl.col("kind") != ContentKind.UNATTRIBUTED.value
    rows = items.group_by("kind", "name", maintain_order=True).agg(
        known_sum(pl.col("cost_usd")),
        pl.col("tokens", "carried_tokens", "unpriced_tokens").sum(),
        count=pl.len(),
        threads=pl.col("thread").n_unique(),
    )
    rows = rows.with_columns(
        pl.when(is_named).then(pl.col("tokens", "count", "threads")), unused=_is_unused(ledger)
    )
    placed = _ranked(items.filter(is_named & (pl.col("kind") != ContentKind.STARTUP.value))).head(_MOST_ITEMS)
    costliest = [
        CostlyItem(kind, name, Source(file, line), path, tokens, carried, usd)
        for kind, name, _, file, path, line, tokens, carried, _, usd in placed.iter_rows()
    ]
    return ContentCosts(_ranked(rows), costliest)
