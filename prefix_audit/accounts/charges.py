"""What each request is charged for, and what that costs. The same columns price a replay."""

from collections.abc import Iterable
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from prefix_audit.cache.profiles import Profile
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.pricing.prices import Prices, input_usd, long_writes
from prefix_audit.replay.run import Outcome
from prefix_audit.verdicts.types import Judged

BILL_PARTS = ("output", "fees", "new_context", "carried_context", "rebuilds")


class Charge(NamedTuple):
    """A request's input tokens: the provider's where it recorded them, else the model's."""

    total: int
    read: int | None
    write: int | None
    write_1h: int
    is_recorded: bool


def predicted_charge(outcome: Outcome) -> Charge:
    return Charge(outcome.total, *outcome.lookup.within(outcome.total), False)


def charge_of(judged: Judged) -> Charge | None:
    request, usage = judged.request, judged.request.usage
    outcome = None if request.has_failed else judged.whole
    if usage and (usage.read is not None or not outcome):
        return Charge(usage.total, usage.read, usage.write, long_writes(request, usage), True)
    return predicted_charge(outcome) if outcome else None


_RATES = ("input_rate", "read_rate", "write_rate", "write_1h_rate")
_COUNTS = ("charged_tokens", "best_read_tokens", "best_write_tokens", "best_write_1h_tokens")
_SCHEMA = {
    **dict.fromkeys(_COUNTS, pl.Int64),
    "is_recorded": pl.Boolean,
    **dict.fromkeys((*_RATES, "output_rate", "fees_usd"), pl.Float64),
}
_NO_CHARGE, _NO_RATES = (None,) * len(Charge._fields), (None,) * (len(_RATES) + 2)
_rates_for_input = cache(attrgetter("for_input"))


def charges_frame(
    charged: Iterable[tuple[Fingerprint, Profile, Charge | None]], prices: Prices
) -> pl.DataFrame:
    """Rates are in dollars per million tokens, and null where the request has no price."""
    rows: list[tuple[object, ...]] = []
    for request, profile, charge in charged:
        if charge and (rates := prices.rates(request, profile, charge.total)):
            fees = sum(prices.extras_usd(request, profile))
            rows.append((*charge, *_rates_for_input(rates), rates.output or 0.0, fees))
        else:
            rows.append((*(charge or _NO_CHARGE), *_NO_RATES))
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


_READ, _WRITE, _WRITE_1H = (pl.col(name).fill_null(0) for name in _COUNTS[1:])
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
