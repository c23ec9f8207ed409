"""The gate's verdict, and the parts that it is made of."""

from typing import Literal

from msgspec import Struct

from prefix_audit.captures.exchange import Source
from prefix_audit.results.summary import Summary

REFUSED = "refused"
RULES = {
    REFUSED: "A request was refused",
    "min_score": "The stability score is below its budget",
    "min_hit_rate": "The hit rate is below its budget",
    "max_tokens": "Part of the prefix is over its token budget",
    "growth": "Part of the prefix grew past the baseline",
}


class Violation(Struct, frozen=True):
    rule: str
    message: str
    remedy: str
    source: Source


class Figure(Struct, frozen=True):
    """What was held against a budget."""

    rule: str
    name: str
    value: float
    limit: float
    unit: Literal["points", "share", "tokens", "bytes"]
    passed: bool
    message: str
    source: Source


class Gap(Struct, frozen=True):
    """Something that the gate was asked to check and could not, so that it cannot pass."""

    message: str
    remedy: str
    source: Source


# A plain string is a limit of the check that the reader should know of, and that fails nothing.
Observation = Figure | Gap | str


class Gate(Struct):
    passed: bool
    violations: list[Violation]
    budgets: list[Figure]
    unchecked: list[Gap]
    not_compared: list[str]
    summary: Summary

    @property
    def is_complete(self) -> bool:
        return not (self.unchecked or self.summary.read.skipped)
