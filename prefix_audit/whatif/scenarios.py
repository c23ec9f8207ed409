"""Replay the same traffic under each fix, and on other providers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial

from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.accounts.charges import Charge
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.cache.view import Fixes
from prefix_audit.pipeline import Audit
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION, Destinations
from prefix_audit.replay.run import NO_FIXES, Outcomes, replay_with
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.compaction import Compactor
from prefix_audit.whatif.fixes import STABILIZER, Fix, request_fixes, routing_fixes
from prefix_audit.whatif.lifetimes import lifetime_fixes
from prefix_audit.whatif.recharge import recharged
from prefix_audit.whatif.servers import ServerDropper, server_fixes
from prefix_audit.whatif.steady import SteadyTurns, steady_charge
from prefix_audit.whatif.totals import Recharges, Replayed, Repricer, Sums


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


class _Part(Struct, frozen=True):
    """A fix, as it bears on main threads or on subagents."""

    fixes: Fixes
    reroute: Callable[[Audit], Destinations] | None
    causes: frozenset[str]
    is_subagent: bool


def _ranked(scenarios: Iterable[Scenario]) -> list[Scenario]:
    return sorted(scenarios, key=lambda each: (-(each.saved_usd or 0), -each.saved_tokens))


def _at_provider(name: str, audit: Audit) -> Destinations:
    moved = {each: each.moved_to(name, audit.setup.providers) for each in set(audit.destinations)}
    return tuple([moved[each] for each in audit.destinations])


class WhatIf:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._audit, judged = ledger, ledger.audit, ledger.judged
        self._totals, self._compactor = Repricer(ledger), Compactor(ledger)
        # Several scenarios are made of the same parts.
        self._replay, self._recharges = cache(self._replay_with), cache(self._recharge)
        self._difference, self._dropper = cache(self._price), cache(partial(ServerDropper, self._audit))
        self.is_trusted = ledger.unreproduced_share <= tolerances.UNREPRODUCED_INPUT
        fixes = (
            *routing_fixes(judged),
            *request_fixes(self._audit, judged),
            *server_fixes(self._audit),
            *lifetime_fixes(judged),
            *self._compactor.fixes(),
        )
        self._fixes = {fix.name: fix for fix in fixes if self.is_trusted}

    @cached_property
    def before(self) -> Replayed:
        return self._totals.as_captured.replayed()

    @cached_property
    def _charged(self) -> dict[bool, list[tuple[int, Judged, Charge]]]:
        """The rows that a fix can change, by whether they are subagents'."""
        rows: dict[bool, list[tuple[int, Judged, Charge]]] = {False: [], True: []}
        for row, (each, charge) in enumerate(zip(self._ledger.judged, self._ledger.charges, strict=True)):
            if charge and charge.read is not None and not each.request.has_failed:
                rows[each.request.is_subagent].append((row, each, charge))
        return rows

    @cached_property
    def _steady(self) -> SteadyTurns:
        return SteadyTurns(self._audit)

    def _replay_with(self, fixes: Fixes, reroute: Callable[[Audit], Destinations] | None) -> Outcomes:
        audit = self._audit
        if not reroute:
            return self._steady.replay_others(fixes)
        return replay_with(fixes, audit.traffic, reroute(audit), audit.outcomes, explains=False)

    def _recharge(self, part: _Part) -> Recharges:
        outcomes, recharges = self._replay(part.fixes, part.reroute), Recharges()
        steady, servers = () if part.reroute else self._steady.turns, part.fixes.dropped_servers
        for row, each, charge in self._charged[part.is_subagent]:
            if each.turn in steady:
                now, profile = steady_charge(each, charge, part.fixes), each.destination.profile
            elif after := outcomes[each.turn.index]:
                now, profile = recharged(each, charge, after, part.causes), after.profile
            else:
                continue
            if servers:
                now = self._dropper(servers).without(each.turn, now)
            if now is not charge or profile is not each.destination.profile:
                recharges[row] = now, profile
        return recharges

    def _price(self, part: _Part) -> Sums:
        return self._totals.difference(self._recharges(part))

    def _after(self, for_main: Fix, for_subagents: Fix) -> Replayed:
        """The two kinds of thread share so little that each may take its figures from a replay of its own."""
        parts = [
            _Part(fix.fixes, fix.reroute, frozenset(fix.causes), is_subagent)
            for is_subagent, fix in ((False, for_main), (True, for_subagents))
            if fix.for_subagents in (None, is_subagent) and (fix.fixes != NO_FIXES or fix.reroute)
        ]
        totals = self._totals
        if not for_main.compacts_at:
            return sum(map(self._difference, parts), totals.as_captured).replayed()
        recharges = {row: each for part in parts for row, each in self._recharges(part).items()}
        recharges, calls = self._compactor.compacted(recharges, for_main.compacts_at)
        summaries = totals.of_summaries(calls, self._compactor.typical.summary_tokens)
        return (totals.as_captured + totals.difference(recharges) + summaries).replayed()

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
