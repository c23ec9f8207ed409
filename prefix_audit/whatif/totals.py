"""Sum a replay up. Only the requests that a fix changes are priced again."""

from collections.abc import Iterable
from functools import cached_property

import polars as pl
from msgspec import Struct

from prefix_audit.accounts.charges import Charge
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.cache.profiles import Profile
from prefix_audit.verdicts.types import Judged

# By row of the ledger: what a request is charged instead, and by whom.
Recharges = dict[int, tuple[Charge, Profile]]


class Replayed(Struct, frozen=True):
    """For the input alone, and for the summaries that a compaction writes: no fix changes other output."""

    input_tokens: int
    read_tokens: int
    write_tokens: int
    hit_rate: float
    # Of the requests that have a price. None if none has.
    input_usd: float | None
    unpriced_requests: int


class Sums(Struct, frozen=True):
    total: int = 0
    read: int = 0
    write: int = 0
    usd: float = 0.0
    priced: int = 0
    unpriced: int = 0
    # The input of requests whose read is unknown. No fix changes it, and the hit rate leaves it out.
    unknown: int = 0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    def replayed(self) -> Replayed:
        hit_rate = round(self.read / max(self.total - self.unknown, 1), 4)
        usd = round(self.usd, 6) if self.priced else None
        return Replayed(self.total, self.read, self.write, hit_rate, usd, self.unpriced)


class Repricer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._prices = ledger, ledger.audit.setup.prices

    @cached_property
    def as_captured(self) -> Sums:
        charged = self._ledger.costs.lazy().filter(pl.col("charged_tokens").is_not_null())
        sums = pl.col("charged_tokens", "best_read_tokens", "best_write_tokens", "input_usd").sum()
        counts = pl.col("input_rate").count(), pl.col("read_rate").null_count()
        unknown = pl.col("charged_tokens").filter(pl.col("best_read_tokens").is_null()).sum().alias("unknown")
        return Sums(*charged.select(sums, *counts, unknown).collect().row(0))

    @cached_property
    def _captured_usd(self) -> list[float | None]:
        return self._ledger.costs["input_usd"].to_list()

    def difference(self, recharges: Recharges) -> Sums:
        judged, charges, rates, captured_usd = (
            self._ledger.judged,
            self._ledger.charges,
            self._ledger.rates,
            self._captured_usd,
        )
        total = read = write = priced = 0
        usd = 0.0
        for row, (now, profile) in recharges.items():
            was, its_rates = charges[row], rates[row]
            assert was
            if now.total != was.total or profile is not judged[row].destination.profile:
                its_rates = self._prices.rates(judged[row].request, profile, now.total)
                priced += bool(its_rates) - bool(rates[row])
            total += now.total - was.total
            read += (now.read or 0) - (was.read or 0)
            write += (now.write or 0) - (was.write or 0)
            usd += (now.usd(its_rates) if its_rates else 0) - (captured_usd[row] or 0)
        return Sums(total, read, write, usd, priced, -priced)

    def of_summaries(self, calls: Iterable[tuple[Judged, Charge]], output_tokens: int) -> Sums:
        sums = Sums()
        for judged, charge in calls:
            rates = self._prices.rates(judged.request, judged.destination.profile, charge.total)
            usd = charge.usd(rates) + output_tokens * (rates.output or 0) / 1e6 if rates else 0.0
            sums += Sums(charge.total, charge.read or 0, 0, usd)
        return sums
