"""Read the data that genai-prices bundles, without importing the package.

The import loads pydantic and an HTTP client, and takes ten times as long as the data. A test holds what is
read here against the package's own answers, for every model.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from prefix_audit.jsonio import Json

# Each has the fields of its class in `genai_prices.types`.
Host = Json
Model = Json

_TEXT_CLAUSES: dict[str, Callable[[str, str], bool]] = {
    "equals": str.__eq__,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
    "contains": str.__contains__,
}


@cache
def hosts() -> dict[str, Host]:
    """The data is a generated module of nested constructor calls. Here each call makes a dict."""
    package = find_spec("genai_prices")
    assert package and package.origin
    code = SourceFileLoader("data", str(Path(package.origin).with_name("data.py"))).get_code("data")
    assert code
    classes = SimpleNamespace(
        **{name: dict for name in code.co_names if name[0].isupper()} | {"Decimal": float}
    )

    def stand_in(module: str, *_: object) -> object:
        return classes if module in ("types", "decimal") else __import__(module)

    names: Json = {"__builtins__": {"__import__": stand_in, "list": list}}
    exec(code, names)
    return {host["id"]: host for host in names["providers"]}


def matches(clause: Json | None, name: str) -> bool:
    """Whether a lower-case name meets one of the catalogue's conditions."""
    for kind, value in (clause or {}).items():
        if kind in _TEXT_CLAUSES:
            return _TEXT_CLAUSES[kind](name, value.lower())
        if kind in ("or_", "and_"):
            return (any if kind == "or_" else all)(matches(each, name) for each in value)
        if kind == "regex":
            return bool(re.search(value, name))
    return False


def spelled_out(model: Model) -> Iterator[str]:
    """The names that the catalogue gives in full for a model, its id first."""
    yield model["id"]
    for clause in model["match"].get("or_") or [model["match"]]:
        yield from (text for kind, text in clause.items() if kind in _TEXT_CLAUSES)


@cache
def host_at(url: str) -> str:
    return next((name for name, host in hosts().items() if url and re.match(host["api_pattern"], url)), "")


def maker_of(name: str) -> str:
    return next((maker for maker, host in hosts().items() if matches(host.get("model_match"), name)), "")


def model_named(host: str, name: str) -> Model | None:
    return next((model for model in hosts()[host]["models"] if matches(model["match"], name)), None)


def standard_prices(model: Model, moment: datetime) -> Json:
    prices = model.get("prices") or {}
    if isinstance(prices, dict):
        return prices
    current: Json = prices[0]["prices"]
    for each in prices:
        constraint = each.get("constraint") or {}
        if _holds(constraint, moment):
            current = each["prices"]
        elif "start_date" in constraint:
            # The peak hours listed after a change of prices began with it.
            break
    return current


def variant_prices(model: Model, moment: datetime, condition: Mapping[str, str]) -> Json:
    """The prices that replace standard ones under a condition such as `{"speed": "fast"}`."""
    prices: Json = {}
    for variant in model.get("price_variants") or ():
        if variant["when"] == condition and _holds(variant.get("constraint") or {}, moment):
            prices = variant["prices"] | prices
    return prices


def _holds(constraint: Json, moment: datetime) -> bool:
    if "start_date" in constraint:
        return bool(moment.date() >= constraint["start_date"])
    if "start_time" in constraint:
        start, end, now = constraint["start_time"], constraint["end_time"], moment.astimezone(UTC).timetz()
        return bool(start <= now < end if start <= end else not end <= now < start)
    return not constraint


def tier_starts(price: Any) -> list[int]:
    """The sizes of prompt above which a price changes."""
    return [tier["start"] for tier in price["tiers"]] if isinstance(price, dict) else []


def price_above(price: Any, start: int) -> float:
    if isinstance(price, dict):
        reached = [tier for tier in price["tiers"] if tier["start"] <= start]
        return float(max(reached, key=lambda tier: tier["start"])["price"] if reached else price["base"])
    return float(price)
