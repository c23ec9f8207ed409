"""Replay the same traffic under each fix, and on other providers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from prefix_audit.cache.view import Fixes
from prefix_audit.pipeline import Audit
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION
from prefix_audit.threads.turn import Outcome, Turn
from prefix_audit.whatif.fixes import STABILIZER, Fix, applicable_fixes


class Replayed(Struct):
    """Predicted, and for input alone: no fix changes the output."""

    input_tokens: int
    read_tokens: int
    write_tokens: int
    hit_rate: float
    # None unless every request has a price.
    input_usd: float | None


class Scenario(Struct):
    name: str
    title: str
    how: str
    hit_rate_before: float
    after: Replayed
    saved_usd: float | None
    # Tokens that no longer have to be processed.
    saved_tokens: int
    # It saves nothing if the traffic ends at Anthropic.
    conditional: bool = False

    @property
    def saves(self) -> bool:
        return (self.saved_tokens if self.saved_usd is None else self.saved_usd) > 0


def _totals(audit: Audit, outcomes: Mapping[Turn, Outcome]) -> Replayed:
    total = read = write = 0
    usd: float | None = 0.0
    for turn in audit.turns:
        if turn.request.has_failed or not (outcome := outcomes.get(turn)):
            continue
        size = outcome.prompt.total if outcome.cached is outcome.prompt else outcome.cached.total
        its_read, its_write, its_write_1h = outcome.lookup.within(size)
        total, read, write = total + size, read + its_read, write + its_write
        rates = None if usd is None else audit.rates(turn, outcome.profile, size)
        usd = (usd or 0) + rates.input_usd(size, its_read, its_write, its_write_1h) if rates else None
    return Replayed(total, read, write, round(read / max(total, 1), 4), usd and round(usd, 6))


def _ranked(scenarios: Iterable[Scenario]) -> list[Scenario]:
    return sorted(scenarios, key=lambda each: (-(each.saved_usd or 0), -each.saved_tokens))


class WhatIf:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._fixes = audit, applicable_fixes(audit)

    @cached_property
    def before(self) -> Replayed:
        return _totals(self._audit, {turn: turn.outcome for turn in self._audit.turns if turn.outcome})

    def _scenario(self, name: str, fix: Fix, moved_to: Mapping[str, str] | None = None) -> Scenario:
        audit, before = self._audit, self.before
        after = _totals(audit, audit.replay(fix.fixes, moved_to))
        saved_usd = (
            None
            if before.input_usd is None or after.input_usd is None
            else round(before.input_usd - after.input_usd, 6)
        )
        saved_tokens = (before.input_tokens - before.read_tokens) - (after.input_tokens - after.read_tokens)
        is_unknown = not moved_to and any(turn.provider_reason == UNKNOWN_DESTINATION for turn in audit.turns)
        is_conditional = fix.fixes.strips_attribution and is_unknown
        return Scenario(
            name, fix.title, fix.how, before.hit_rate, after, saved_usd, saved_tokens, is_conditional
        )

    def best_fixes(self) -> list[Scenario]:
        """Those that bear on the capture and save at least 1%."""
        verdicts = [turn.verdict for turn in self._audit.turns if turn.verdict and turn.verdict.lost_tokens]
        seen = {verdict.reason for verdict in verdicts}
        names = [
            name for name, fix in self._fixes.items() if seen.intersection(fix.causes) or fix.is_always_tried
        ]
        return [
            each
            for each in _ranked(self._scenario(name, self._fixes[name]) for name in names)
            if self._share_saved(each) >= 0.01
        ]

    def _share_saved(self, scenario: Scenario) -> float:
        before = self.before
        if scenario.saved_usd is None:
            return scenario.saved_tokens / max(before.input_tokens - before.read_tokens, 1)
        return scenario.saved_usd / (before.input_usd or 1)

    def every_fix(self) -> list[Scenario]:
        alone = _ranked(self._scenario(name, fix) for name, fix in self._fixes.items())
        is_stripped = "strip_attribution" in self._fixes
        together = stabilizer = structs.replace(STABILIZER, strips_attribution=is_stripped)
        for scenario in reversed([each for each in alone if each.saves]):
            chosen = structs.asdict(self._fixes[scenario.name].fixes)
            together = structs.replace(together, **{field: value for field, value in chosen.items() if value})
        combined = {
            "stabilize": Fix(
                "Run the stabilizer", "Pass each request through `prefix-audit stabilize`.", stabilizer
            ),
            "all": Fix(
                "All fixes together", "The stabilizer, with every other fix that saves on its own.", together
            ),
        }
        return _ranked([*alone, *(self._scenario(name, fix) for name, fix in combined.items())])

    def on_providers(self, names: Sequence[str]) -> list[Scenario]:
        current = {turn.provider for turn in self._audit.turns}
        variants = [("", "as it is", Fixes()), ("+stabilize", "stabilized", STABILIZER)]
        return [
            self._scenario(
                name + suffix,
                Fix(f"On {name}, {title}", "The same requests and model.", fixes),
                dict.fromkeys(current, name),
            )
            for name in names
            for suffix, title, fixes in variants
        ]
