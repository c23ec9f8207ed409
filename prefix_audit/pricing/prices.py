"""Dollar rates from genai-prices' bundled data, or the user's own. An unknown price stays unknown."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from prefix_audit.cache.profiles import Profile
from prefix_audit.catalogue.spellings import is_public_model, spelling
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.pricing.listings import find_listing
from prefix_audit.pricing.terms import LATEST, Terms, prices_by_size

Price = Annotated[float, Meta(ge=0)]
# Some prices change with the time of day.
_PERIOD_SECONDS = 1800
_UNRECORDED = Usage(0, None, None, None, None, None)


class Rates(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. A cache rate that is left out equals the one before it."""

    input: Price
    read: Price | None = None
    write: Price | None = None
    write_1h: Price | None = None
    output: Price | None = None
    # Dollars per thousand searches.
    web_search: Price | None = None
    file_search: Price | None = None

    @property
    def for_input(self) -> tuple[float, float, float, float]:
        """For uncached tokens, reads, writes and long-lived writes."""
        write = self.input if self.write is None else self.write
        read = self.input if self.read is None else self.read
        return self.input, read, write, write if self.write_1h is None else self.write_1h


def input_usd(rates: Sequence[Any], total: Any, read: Any, write: Any, write_1h: Any) -> Any:
    """Of numbers, or of columns of them. `rates` are those of `Rates.for_input`."""
    uncached = total - read - write
    return (uncached * rates[0] + read * rates[1] + (write - write_1h) * rates[2] + write_1h * rates[3]) / 1e6


_FREE = Rates(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def long_writes(request: Fingerprint, usage: Usage) -> int:
    """The written tokens that have the long lifetime. Where the reply does not say, the request does."""
    written = usage.write or 0
    if usage.write_1h is not None:
        return min(usage.write_1h, written)
    markers, settings = request.history_markers or request.head_markers, request.settings
    # A marker on the request as a whole falls on its last block.
    marked = settings.request_marker_ttl or (markers[-1].ttl_seconds if markers else 0)
    return written if max(marked, settings.retention_seconds) >= ONE_HOUR else 0


class Prices:
    def __init__(self, overrides: Mapping[str, Rates]) -> None:
        self._overrides = overrides
        self._listing = cache(find_listing)
        self._rates_by_size = cache(self._look_up)

    def rates(self, request: Fingerprint, profile: Profile, total: int) -> Rates | None:
        """The rates for this request, had its prompt `total` tokens. None if any part of it has no price."""
        usage = request.usage or _UNRECORDED
        rates = self._rates(request, profile, usage, min(total, usage.longest_pass or total))
        if rates is None or not (usage.has_several_passes or usage.web_searches or usage.file_searches):
            return rates
        lacks_fee = (usage.web_searches and rates.web_search is None) or (
            usage.file_searches and rates.file_search is None
        )
        lacks_pass = any(not self._rates(request, profile, each, each.total) for each in usage.also_billed)
        return None if lacks_fee or lacks_pass else rates

    def extras_usd(self, request: Fingerprint, profile: Profile) -> tuple[float, float]:
        """What the request's own counts leave out: further passes of a model, and server tools' fees."""
        usage, passes, fees = request.usage or _UNRECORDED, 0.0, 0.0
        for each in usage.also_billed:
            if rates := self._rates(request, profile, each, each.total):
                counts = each.total, each.read or 0, each.write or 0, long_writes(request, each)
                passes += input_usd(rates.for_input, *counts)
                passes += (each.output or 0) * (rates.output or 0) / 1e6
        if (usage.web_searches or usage.file_searches) and (rates := self._rates(request, profile, usage, 0)):
            fees = usage.web_searches * (rates.web_search or 0) + usage.file_searches * (
                rates.file_search or 0
            )
        return passes, fees / 1000

    def _rates(self, request: Fingerprint, profile: Profile, usage: Usage, total: int) -> Rates | None:
        for start, rates in self._rates_by_size(
            profile.price_source,
            request.origin,
            request.model,
            usage.model,
            None if request.started is None else request.started // _PERIOD_SECONDS,
            usage.speed == "fast" if usage.speed else request.settings.is_fast,
            usage.tier,
            usage.region,
        ):
            if total > start:
                return rates if usage.is_billed else _FREE
        return None

    def _look_up(
        self,
        source: str,
        origin: str,
        asked: str,
        served: str,
        period: float | None,
        is_fast: bool,
        tier: str,
        region: str,
    ) -> list[tuple[int, Rates]]:
        """The rates above each size of prompt, the largest first."""
        listing = self._listing(source, origin, asked, served) if source and (asked or served) else None
        moment = LATEST if period is None else datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC)
        by_size = prices_by_size(listing, Terms(moment, is_fast, tier, region, origin)) if listing else []
        listed = [(start, Rates(**prices)) for start, prices in by_size]
        # A price set for an alias holds whatever is behind it. One set for a public model is that model's.
        own = self.own(served)
        if own is None and not (listed and _is_another_public_model(asked, served)):
            own = self.own(asked)
        return listed if own is None else [(-1, _with_fees(own, listed[0][1] if listed else _FREE))]

    def with_own(self, more: Mapping[str, Rates]) -> "Prices":
        """These outrank the user's other prices."""
        return Prices({**more, **self._overrides, **more})

    def own(self, model: str) -> Rates | None:
        for pattern, rates in self._overrides.items():
            if model and (pattern == model or fnmatchcase(model, pattern)):
                return rates
        return None


def _is_another_public_model(asked: str, served: str) -> bool:
    return bool(served) and spelling(asked).core != spelling(served).core and is_public_model(asked)


def _with_fees(own: Rates, listed: Rates) -> Rates:
    return structs.replace(
        own,
        web_search=listed.web_search or 0.0 if own.web_search is None else own.web_search,
        file_search=listed.file_search or 0.0 if own.file_search is None else own.file_search,
    )
