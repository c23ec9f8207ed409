"""Dollar rates from genai-prices' bundled data, or the user's own. An unknown price stays unknown."""

from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any

from msgspec import Meta, Struct

from prefix_audit.cache.profiles import Profile
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.models import claude_model

Price = Annotated[float, Meta(ge=0)]
# Some prices change with the time of day.
_PERIOD_SECONDS = 1800
_FIELDS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")


class Rates(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. A cache rate that is left out equals the one before it."""

    input: Price
    read: Price | None = None
    write: Price | None = None
    write_1h: Price | None = None
    output: Price | None = None

    def input_usd(self, total: int, read: int, write: int, write_1h: int) -> float:
        write_rate = self.input if self.write is None else self.write
        return (
            max(0, total - read - write) * self.input
            + read * (self.input if self.read is None else self.read)
            + (write - write_1h) * write_rate
            + write_1h * (write_rate if self.write_1h is None else self.write_1h)
        ) / 1e6


class Prices:
    def __init__(self, overrides: Mapping[str, Rates]) -> None:
        self._overrides = overrides
        self._models: dict[tuple[str, str], Any] = {}
        self._tiers: dict[tuple[str, str, int | None, bool], list[tuple[int, Rates]]] = {}

    def extras_usd(self, request: Fingerprint, profile: Profile) -> tuple[float, float]:
        """What the request's own counts leave out: further passes of a model, and server tools' fees."""
        passes = 0.0
        for each in request.usage.also_billed if request.usage else ():
            if rates := self.rates(request, profile, each.total):
                passes += rates.input_usd(each.total, each.read or 0, each.write or 0, each.write_1h or 0)
                passes += (each.output or 0) * (rates.output or 0) / 1e6
        return passes, 0.0

    def rates(self, request: Fingerprint, profile: Profile, total: int) -> Rates | None:
        """The rates for this request, had its prompt `total` tokens."""
        model, time, is_fast = request.model, request.started, request.settings.is_fast
        key = profile.price_source, model, None if time is None else int(time // _PERIOD_SECONDS), is_fast
        if key not in self._tiers:
            self._tiers[key] = self._look_up(*key)
        return next((rates for start, rates in self._tiers[key] if total > start), None)

    def _look_up(self, source: str, model: str, period: int | None, is_fast: bool) -> list[tuple[int, Rates]]:
        """Each tier's rates, the largest first."""
        for pattern, rates in self._overrides.items():
            if pattern == model or fnmatchcase(model, pattern):
                return [(-1, rates)]
        if (source, model) not in self._models:
            self._models[source, model] = _find_model(source, model) if source and model else None
        if not (found := self._models[source, model]):
            return []
        # With no time, the latest prices: the clock must not change a report.
        moment = datetime.fromtimestamp(4e9 if period is None else period * _PERIOD_SECONDS, UTC)
        prices = found.get_prices(moment, {"speed": "fast"} if is_fast else None)
        values = [getattr(prices, field, None) for field in _FIELDS]
        if values[0] is None:
            return []
        starts = {-1} | {tier.start for value in values for tier in getattr(value, "tiers", ())}
        return [
            (start, Rates(*(_at(value, start) for value in values))) for start in sorted(starts, reverse=True)
        ]


def _at(price: Any, start: int) -> Any:
    if price is None or not hasattr(price, "tiers"):
        return price if price is None else float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base))


def load_price_data() -> None:
    """Loading takes a quarter of a second, which a caller can spend while it waits for something else."""
    _find_model("anthropic", "claude-haiku-4-5")


def _find_model(source: str, model: str) -> Any:
    from genai_prices import Usage, calc_price

    attempts = [(model, None if source == "any" else source)]
    if source == "any" or claude_model(model):
        # Gateways put a route before the model's name.
        attempts.append((model.rpartition("/")[2].removesuffix("[1m]"), attempts[0][1]))
    for name, provider in attempts:
        try:
            return calc_price(Usage(input_tokens=1), name, provider_id=provider).model
        except LookupError:
            continue
    return None
