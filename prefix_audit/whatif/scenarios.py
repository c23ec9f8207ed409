"""Replay the same traffic under each fix, and on other providers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial

import polars as pl
from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.accounts.charges import INPUT_USD, Charge, charges_frame
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.cache.view import Fixes
from prefix_audit.pipeline import Audit
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION, Destinations
from prefix_audit.replay.run import NO_FIXES, Outcomes, replay_with
from prefix_audit.whatif.compaction import compacted, compaction_fixes, typical_compaction
from prefix_audit.whatif.fixes import STABILIZER, Fix, request_fixes, routing_fixes
from prefix_audit.whatif.lifetimes import lifetime_fixes
from prefix_audit.whatif.recharge import recharged, unreproduced_share


class Replayed(Struct, frozen=True):
    """For the input alone, and for the summaries that a compaction writes: no fix changes other output."""

    input_tokens: int
    read_tokens: int
    write_tokens: int
    hit_rate: float
    # Of the requests that have a price. None if none has.
    input_usd: float | None
    unpriced_requests: int


class Scenario(Struct, frozen=True):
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
    # It saves enough, is not on already, and no better value of the same setting does.
    advised: bool = False

    @property
    def saves(self) -> bool:
        return (self.saved_tokens if self.saved_usd is None else self.saved_usd) > 0


def _totals(charges: pl.DataFrame, extra_usd: float = 0.0) -> Replayed:
    total, read, write, usd, priced, count = (
        charges.lazy()
        .filter(pl.col("charged_tokens").is_not_null())
        .select(
            pl.col("charged_tokens", "best_read_tokens", "best_write_tokens").sum(),
            INPUT_USD.sum().alias("usd"),
            pl.col("input_rate").count(),
            pl.len(),
        )
        .collect()
        .row(0)
    )
    usd = round(usd + extra_usd, 6) if priced else None
    return Replayed(total, read, write, round(read / max(total, 1), 4), usd, count - priced)


def _ranked(scenarios: Iterable[Scenario]) -> list[Scenario]:
    return sorted(scenarios, key=lambda each: (-(each.saved_usd or 0), -each.saved_tokens))


def _at_provider(name: str, audit: Audit) -> Destinations:
    moved = {each: each.moved_to(name, audit.setup.providers) for each in set(audit.destinations)}
    return tuple([moved[each] for each in audit.destinations])


class WhatIf:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._audit, judged = ledger, ledger.audit, ledger.judged
        self._replay = cache(self._replay_with)
        self._compaction = typical_compaction(self._audit.judged)
        self.is_trusted = unreproduced_share(judged) <= tolerances.UNREPRODUCED_INPUT
        fixes = (
            *routing_fixes(judged),
            *request_fixes(self._audit, judged),
            *lifetime_fixes(judged),
            *compaction_fixes(judged, self._compaction),
        )
        self._fixes = {fix.name: fix for fix in fixes if self.is_trusted}

    @cached_property
    def before(self) -> Replayed:
        return _totals(self._ledger.costs)

    def _replay_with(self, fixes: Fixes, reroute: Callable[[Audit], Destinations] | None) -> Outcomes:
        audit = self._audit
        return replay_with(
            fixes, audit.traffic, reroute(audit) if reroute else audit.destinations, audit.outcomes
        )

    def _after(self, for_main: Fix, for_subagents: Fix) -> Replayed:
        """The two kinds of thread share so little that each may take its figures from a replay of its own."""
        judged, prices = self._ledger.judged, self._audit.setup.prices
        charges: list[Charge | None] = list(self._ledger.charges)
        profiles = [each.destination.profile for each in judged]
        for is_subagent, fix in ((False, for_main), (True, for_subagents)):
            if fix.for_subagents not in (None, is_subagent) or (fix.fixes == NO_FIXES and not fix.reroute):
                continue
            outcomes = self._replay(fix.fixes, fix.reroute)
            for row, each in enumerate(judged):
                charge, after = charges[row], outcomes[each.turn.index]
                if (
                    each.request.is_subagent == is_subagent
                    and charge
                    and after
                    and not each.request.has_failed
                ):
                    charges[row], profiles[row] = recharged(each, charge, after, fix.causes), after.profile
        summaries = charges_frame((), prices)
        if for_main.compacts_at:
            charges, calls = compacted(judged, charges, for_main.compacts_at, self._compaction)
            summaries = charges_frame(
                ((each.request, each.destination.profile, its) for each, its in calls), prices
            )
        frame = charges_frame(zip((each.request for each in judged), profiles, charges, strict=True), prices)
        written_usd = float(summaries["output_rate"].sum()) * self._compaction.summary_tokens / 1e6
        return _totals(frame.vstack(summaries), written_usd)

    def _scenario(self, fix: Fix, for_subagents: Fix | None = None) -> Scenario:
        before, after = self.before, self._after(fix, for_subagents or fix)
        saved_usd = None
        is_alike = bool(before.unpriced_requests) == bool(after.unpriced_requests)
        if before.input_usd is not None and after.input_usd is not None and is_alike:
            saved_usd = round(before.input_usd - after.input_usd, 6)
        saved_tokens = (before.input_tokens - before.read_tokens) - (after.input_tokens - after.read_tokens)
        is_conditional = (
            fix.fixes.strips_attribution
            and not fix.is_elsewhere
            and any(each.destination.reason == UNKNOWN_DESTINATION for each in self._ledger.judged)
        )
        return Scenario(
            fix.name, fix.title, fix.how, before.hit_rate, after, saved_usd, saved_tokens, is_conditional
        )

    def _share_saved(self, scenario: Scenario) -> float:
        before = self.before
        if scenario.saved_usd is None:
            return scenario.saved_tokens / max(before.input_tokens - before.read_tokens, 1)
        return scenario.saved_usd / (float(self._ledger.costs["cost_usd"].sum()) or 1)

    def _with_advice(self, fixes: Iterable[Fix]) -> list[Scenario]:
        scenarios, settled = _ranked(map(self._scenario, fixes)), set()
        for place, each in enumerate(scenarios):
            fix = self._fixes[each.name]
            if (setting := fix.setting or fix.name) not in settled and fix.is_advisable:
                settled.add(setting)
                is_advised = not fix.is_already_on and self._share_saved(each) >= tolerances.SMALLEST_SAVING
                scenarios[place] = structs.replace(each, advised=is_advised)
        return scenarios

    def best_fixes(self) -> list[Scenario]:
        seen = {
            each.verdict.reason for each in self._ledger.judged if each.verdict and each.verdict.lost_tokens
        }
        tried = (fix for fix in self._fixes.values() if fix.is_always_tried or seen.intersection(fix.causes))
        return [each for each in self._with_advice(fix for fix in tried if fix.is_advisable) if each.advised]

    def _together(self, start: Fix, alone: Sequence[Scenario], is_subagent: bool) -> Fix:
        for scenario in reversed([each for each in alone if each.saves]):
            fix = self._fixes[scenario.name]
            if fix.for_subagents in (None, is_subagent) and not fix.is_sum_of_others:
                chosen = {field: value for field, value in structs.asdict(fix.fixes).items() if value}
                start = structs.replace(
                    start,
                    fixes=structs.replace(start.fixes, **chosen),
                    causes=(*start.causes, *fix.causes),
                    reroute=fix.reroute or start.reroute,
                    compacts_at=fix.compacts_at or start.compacts_at,
                )
        return start

    def every_fix(self) -> list[Scenario]:
        alone, combined = self._with_advice(self._fixes.values()), []
        together = Fix("all", "All fixes together", "Every fix that saves on its own, and the stabilizer.")
        if self._fixes and any(each.whole for each in self._ledger.judged):
            fixes = structs.replace(STABILIZER, strips_attribution="strip_attribution" in self._fixes)
            how = "Pass each request through `prefix-audit stabilize`."
            combined.append(self._scenario(Fix("stabilize", "Run the stabilizer", how, fixes)))
            together = structs.replace(together, fixes=fixes)
        if self._fixes:
            combined.append(
                self._scenario(*(self._together(together, alone, flag) for flag in (False, True)))
            )
        return _ranked([*alone, *combined])

    def on_providers(self, names: Sequence[str]) -> list[Scenario]:
        variants = [("", "as it is", NO_FIXES), ("+stabilize", "stabilized", STABILIZER)]
        how = "The same requests and model."
        return [
            self._scenario(
                Fix(
                    name + suffix,
                    f"On {name}, {title}",
                    how,
                    fixes,
                    reroute=partial(_at_provider, name),
                    is_elsewhere=True,
                )
            )
            for name in (names if self.is_trusted else ())
            for suffix, title, fixes in variants
        ]
