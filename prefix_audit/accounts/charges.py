"""What each request is charged for, and what that costs."""

from collections.abc import Sequence

import polars as pl
from msgspec import Struct

from prefix_audit.accounts.frames import series_of
from prefix_audit.pricing.prices import Prices, Rates, input_usd, long_writes
from prefix_audit.replay.run import Outcome
from prefix_audit.verdicts.types import Judged

BILL_PARTS = ("output", "fees", "new_context", "carried_context", "rebuilds")


class Charge(Struct, frozen=True, gc=False):
    """A request's input tokens: the provider's where it recorded them, else the model's."""

    total: int
    read: int | None
    write: int | None
    write_1h: int
    is_recorded: bool = False

    def usd(self, rates: Rates) -> float:
        read, write = self.read or 0, self.write or 0
        usd: float = input_usd(rates.for_input, max(self.total, read + write), read, write, self.write_1h)
        return usd


def predicted_charge(outcome: Outcome) -> Charge:
    return Charge(outcome.total, *outcome.lookup.within(outcome.total))


def charge_of(judged: Judged) -> Charge | None:
    request, usage = judged.request, judged.request.usage
    outcome = None if request.has_failed else judged.whole
    if usage and (usage.read is not None or not outcome):
        return Charge(usage.total, usage.read, usage.write, long_writes(request, usage), True)
    return predicted_charge(outcome) if outcome else None


_RATES = ("input_rate", "read_rate", "write_rate", "write_1h_rate")
_OF_CHARGE = {
    "charged_tokens": (pl.Int64, "total"),
    **{f"best_{name}_tokens": (pl.Int64, name) for name in ("read", "write", "write_1h")},
    "is_recorded": (pl.Boolean, "is_recorded"),
}
_RATE_TYPES = dict.fromkeys((*_RATES, "output_rate"), pl.Float64)


def rates_of(judged: Judged, charge: Charge | None, prices: Prices) -> Rates | None:
    return prices.rates(judged.request, judged.destination.profile, charge.total) if charge else None


def charges_frame(
    judged: Sequence[Judged], charges: Sequence[Charge | None], rates: Sequence[Rates | None], prices: Prices
) -> pl.DataFrame:
    """Rates are in dollars per million tokens, and null where the request has no price."""
    distinct = {id(each): each for each in rates}
    places = {key: place for place, key in enumerate(distinct)}
    rows = [
        (*each.for_input, each.output or 0.0) if each else (None,) * len(_RATE_TYPES)
        for each in distinct.values()
    ]
    table = pl.DataFrame(rows, schema=_RATE_TYPES, orient="row")[[places[id(each)] for each in rates]]
    fees = [
        sum(prices.extras_usd(each.request, each.destination.profile)) if its else None
        for each, its in zip(judged, rates, strict=True)
    ]
    return table.hstack([*series_of(charges, _OF_CHARGE), pl.Series("fees_usd", fees, pl.Float64)])


_READ, _WRITE, _WRITE_1H = (
    pl.col(f"best_{name}_tokens").fill_null(0) for name in ("read", "write", "write_1h")
)
_TOTAL = pl.max_horizontal(pl.col("charged_tokens"), _READ + _WRITE)
INPUT_USD: pl.Expr = input_usd(list(map(pl.col, _RATES)), _TOTAL, _READ, _WRITE, _WRITE_1H)


def cost_columns() -> dict[str, pl.Expr]:
    """They need `output_tokens` and `lost_tokens` beside the charges. The five parts sum to `cost_usd`."""
    lost = pl.min_horizontal(pl.col("lost_tokens").fill_null(0), _TOTAL - _READ)
    written = pl.min_horizontal(lost, _WRITE)
    paid = input_usd(list(map(pl.col, _RATES)), lost, 0, written, pl.min_horizontal(written, _WRITE_1H))
    # A miss costs the lost tokens at the rate paid, less what reading them would have cost.
    rebuilds = paid - lost * pl.col("read_rate") / 1e6
    carried = (_READ + lost) * pl.col("read_rate") / 1e6
    output = pl.col("output_tokens").fill_null(0) * pl.col("output_rate") / 1e6
    return {
        "cost_usd": (INPUT_USD + output + pl.col("fees_usd")).round(8),
        "lost_usd": pl.when(pl.col("lost_tokens").is_not_null()).then(rebuilds.round(8)),
        "input_usd": INPUT_USD,
        "output_usd": output,
        "new_context_usd": INPUT_USD - carried - rebuilds,
        "carried_context_usd": carried,
        "rebuilds_usd": rebuilds,
    }
