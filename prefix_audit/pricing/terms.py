"""A listed model's prices on the terms of one request: its date, speed, tier and region."""

import re
from datetime import UTC, date, datetime

from msgspec import Struct

from prefix_audit.catalogue.data import Model, price_above, standard_prices, tier_starts, variant_prices
from prefix_audit.jsonio import Json
from prefix_audit.models import claude_model
from prefix_audit.pricing.listings import Listing

# Stands in where a request has no time, so that the clock cannot change a report. Noon is no peak hour.
LATEST = datetime(2100, 1, 1, 12, tzinfo=UTC)

# Our name for each price, and the catalogue's.
_TOKENS = {
    "input": "input_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_1h": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}
# Any other tier is billed as standard.
_TIERS = {"batch": {"processing": "batch"}} | {
    tier: {"service_tier": tier} for tier in ("flex", "priority", "fast", "ultrafast")
}

# What the catalogue leaves out, from each provider's pricing page.
_BEDROCK_TIER_FACTORS = {"batch": 0.5, "flex": 0.5, "priority": 1.75}
# Anthropic's priority tier draws on committed capacity at the standard rates.
_CLAUDE_TIER_FACTORS = {"batch": 0.5, "priority": 1.0}
_RETIRED_FAST_FACTORS = {"claude-opus-4-6": 6.0, "claude-opus-4-7": 6.0}
_CLAUDE_CACHE_FACTORS = {"read": 0.1, "write": 1.25, "write_1h": 2.0}
_OPENAI_12H_WRITE_FACTOR = 2.0
_REGIONAL_FACTOR = 1.1
_REGIONAL_ENDPOINT = re.compile(
    r"//(?:(?:(?!global-)[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com|\w\w\.api\.(?:openai\.com|x\.ai))"
)
# Older models cost the same in every region.
_REGIONAL_CLAUDE_FROM = (4, 5)
_REGIONAL_MODEL = re.compile(r"gpt-(?:5-[4-9]|[6-9])(?!\w)|grok")
_DEEPSEEK_WEEKENDS_OFF_PEAK_FROM = date(2026, 8, 23)

ListedPrices = dict[str, float]


class Terms(Struct, frozen=True):
    moment: datetime
    is_fast: bool
    tier: str
    region: str
    origin: str


def prices_by_size(listing: Listing, terms: Terms) -> list[tuple[int, ListedPrices]]:
    """The prices above each size of prompt, the largest first. Empty where the terms have no known price."""
    moment = _billed_moment(listing, terms.moment)
    listed, factor = standard_prices(listing.model, moment), _regional_factor(listing, terms)
    if "input_mtok" not in listed:
        return []
    for condition, unlisted_factor in _conditions(listing, terms):
        if variant := variant_prices(listing.model, moment, condition):
            # Fast mode is not sold in batches, so two variants never meet.
            listed = listed | variant
        elif other := unlisted_factor or _proportion(listing, condition):
            factor *= other
        else:
            return []
    original = standard_prices(listing.original, moment) if listing.original else {}
    fees = {name: price_above(fee, 0) for name, key in _FEES.items() if (fee := (original | listed).get(key))}
    starts = {-1} | {start for price in listed.values() for start in tier_starts(price)}
    return [
        (start, {name: usd * factor for name, usd in _token_prices(listing, listed, start).items()} | fees)
        for start in sorted(starts, reverse=True)
    ]


def _billed_moment(listing: Listing, moment: datetime) -> datetime:
    is_weekend = moment.weekday() >= 5 and moment.date() >= _DEEPSEEK_WEEKENDS_OFF_PEAK_FROM
    return moment.replace(hour=20) if listing.host == "deepseek" and is_weekend else moment


def is_regional_endpoint(origin: str) -> bool:
    return bool(_REGIONAL_ENDPOINT.search(origin))


def _regional_factor(listing: Listing, terms: Terms) -> float:
    # Bedrock's regional prices are listed as such.
    if listing.host == "aws" or not (terms.region == "us" or is_regional_endpoint(terms.origin)):
        return 1.0
    claude = claude_model(listing.core)
    costs_more = claude.version >= _REGIONAL_CLAUDE_FROM if claude else _REGIONAL_MODEL.match(listing.core)
    return _REGIONAL_FACTOR if costs_more else 1.0


def _conditions(listing: Listing, terms: Terms) -> list[tuple[dict[str, str], float | None]]:
    """The catalogue's condition for each special term, with the factor to use if it lists no price."""
    is_claude = bool(claude_model(listing.core))
    factors = _BEDROCK_TIER_FACTORS if listing.host == "aws" else _CLAUDE_TIER_FACTORS if is_claude else {}
    conditions = []
    # OpenRouter sells both as models of their own.
    if terms.tier in _TIERS and not listing.core.endswith(":batch"):
        conditions.append((_TIERS[terms.tier], factors.get(terms.tier)))
    if terms.is_fast and is_claude and not listing.core.endswith("-fast"):
        conditions.append(({"speed": "fast"}, _RETIRED_FAST_FACTORS.get(listing.core)))
    return conditions


def _proportion(listing: Listing, condition: dict[str, str]) -> float | None:
    """What a term does to today's price. It stands in for earlier dates, and for resellers."""
    models: tuple[Model | None, ...] = listing.model, listing.original
    for model in filter(None, models):
        varied = variant_prices(model, LATEST, condition).get("input_mtok")
        if varied and (standard := standard_prices(model, LATEST).get("input_mtok")):
            return price_above(varied, -1) / price_above(standard, -1)
    return None


def _token_prices(listing: Listing, listed: Json, start: int) -> ListedPrices:
    prices = {name: price_above(listed[key], start) for name, key in _TOKENS.items() if key in listed}
    if claude_model(listing.core):
        return {name: prices["input"] * factor for name, factor in _CLAUDE_CACHE_FACTORS.items()} | prices
    if listing.core.startswith("gpt-") and "write" in prices:
        return {"write_1h": prices["write"] * _OPENAI_12H_WRITE_FACTOR} | prices
    return prices
