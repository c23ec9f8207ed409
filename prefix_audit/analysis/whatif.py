"""Replay the same traffic under each fix, and on other providers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from prefix_audit.analysis.audit import Audit
from prefix_audit.analysis.findings import called_tools
from prefix_audit.analysis.providers import UNKNOWN_DESTINATION
from prefix_audit.analysis.turn import Outcome, Turn
from prefix_audit.cache.view import Fixes
from prefix_audit.codes import CAUSES, FINDINGS
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import FIVE_MINUTES, ONE_HOUR
from prefix_audit.prefix.segments import ATTRIBUTION, MCP


class Totals(Struct):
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
    after: Totals
    saved_usd: float | None
    # Tokens that no longer have to be processed.
    saved_tokens: int
    # It saves nothing if the traffic ends at Anthropic.
    conditional: bool = False

    @property
    def saves(self) -> bool:
        return (self.saved_tokens if self.saved_usd is None else self.saved_usd) > 0


class _Fix(Struct):
    title: str
    how: str
    fixes: Fixes
    # The misses that it answers. `profile` replays it only where one of them occurred.
    causes: tuple[str, ...] = ()


_STABILIZER = Fixes(
    strips_attribution=True,
    stabilizes_tools=True,
    moves_dynamic_values=True,
    keeps_system_messages_in_place=True,
    tidies_system=True,
    adds_missing_markers=True,
)


def _candidates(audit: Audit) -> dict[str, _Fix]:
    """The fixes that would change some request."""
    outcomes = [turn.outcome for turn in audit.in_time_order if turn.outcome]
    heads, profiles = {outcome.prompt.head for outcome in outcomes}, {outcome.profile for outcome in outcomes}
    system = {piece for head in heads for piece in head.system}
    tools = {piece for run in {head.tools for head in heads} for piece in run}
    # Only Claude is known to honour a marker's lifetime.
    on_claude = (turn.outcome for turn in audit.in_time_order if claude_model(turn.request.model))
    ttls = {
        ttl
        for each in on_claude
        if each and each.profile.follows_claude_rules
        for _, ttl in each.prompt.breakpoints
    }
    called = called_tools(audit.tree.pieces())
    unused = frozenset(tool.tool for tool in tools if called and tool.tool not in called)
    used_servers = {tool.label for tool in tools if tool.tool not in unused}
    servers = frozenset(tool.label for tool in tools if tool.kind == MCP and tool.label not in used_servers)
    table = {
        "strip_attribution": (
            any(piece.kind == ATTRIBUTION for piece in system),
            _Fix(
                "Strip the attribution block",
                "",
                Fixes(strips_attribution=True),
                ("dynamic_attribution_block",),
            ),
        ),
        "stabilize_tools": (
            tools,
            _Fix(
                "Sort tools and schema keys",
                "",
                Fixes(stabilizes_tools=True),
                ("tool_order_changed", "key_order_changed"),
            ),
        ),
        "move_dynamic_values": (
            any(piece.is_dynamic and piece.kind != ATTRIBUTION for piece in system),
            _Fix(
                "Move dynamic system lines",
                "`prefix-audit stabilize` moves them behind the stable prefix. Removing them saves more.",
                Fixes(moves_dynamic_values=True),
                ("dynamic_system_value",),
            ),
        ),
        "system_messages_in_place": (
            any(profile.later_system == "hoisted" for profile in profiles),
            _Fix(
                "Keep system messages in place",
                "",
                Fixes(keeps_system_messages_in_place=True),
                ("system_message_hoisted",),
            ),
        ),
        "ttl_5m": (
            ONE_HOUR in ttls,
            _Fix("Use the 5-minute TTL", "Set FORCE_PROMPT_CACHING_5M=1.", Fixes(ttl_seconds=FIVE_MINUTES)),
        ),
        "ttl_1h": (
            FIVE_MINUTES in ttls,
            _Fix(
                "Use the 1-hour TTL",
                "Set ENABLE_PROMPT_CACHING_1H=1.",
                Fixes(ttl_seconds=ONE_HOUR),
                ("ttl_expired",),
            ),
        ),
        "better_breakpoints": (
            any(profile.cache == "breakpoints" for profile in profiles),
            _Fix(
                "Place better cache markers",
                "Mark the system prompt, the project context and the last block.",
                Fixes(places_breakpoints=True),
                ("no_breakpoint", "lookback_exceeded"),
            ),
        ),
        "drop_unused_servers": (
            servers,
            _Fix(
                "Drop MCP servers never called",
                FINDINGS["unused_tools"].remedy.split(";")[0] + ".",
                Fixes(dropped_servers=servers),
            ),
        ),
        "drop_unused_tools": (
            unused,
            _Fix(
                "Drop every tool never called",
                "Deny them when the session starts, if they are never needed.",
                Fixes(dropped_tools=unused),
            ),
        ),
    }
    return {name: fix for name, (applies, fix) in table.items() if applies}


def _totals(audit: Audit, outcomes: Mapping[Turn, Outcome]) -> Totals:
    total = read = write = 0
    usd: float | None = 0.0
    for turn in audit.turns:
        if turn.request.has_failed or not (outcome := outcomes.get(turn)):
            continue
        size = outcome.prompt.total if outcome.cached is outcome.prompt else outcome.cached.total
        its_read = min(outcome.lookup.read, size)
        its_write = min(outcome.lookup.write, size - its_read)
        total, read, write = total + size, read + its_read, write + its_write
        rates = None if usd is None else audit.rates(turn, outcome.profile, size)
        usd = (
            (usd or 0) + rates.input_usd(size, its_read, its_write, min(outcome.lookup.write_1h, its_write))
            if rates
            else None
        )
    return Totals(total, read, write, round(read / max(total, 1), 4), usd and round(usd, 6))


def _ranked(scenarios: Iterable[Scenario]) -> list[Scenario]:
    return sorted(scenarios, key=lambda each: (-(each.saved_usd or 0), -each.saved_tokens))


class WhatIf:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._fixes = audit, _candidates(audit)

    @cached_property
    def before(self) -> Totals:
        return _totals(self._audit, {turn: turn.outcome for turn in self._audit.turns if turn.outcome})

    def _scenario(self, name: str, fix: _Fix, moved_to: Mapping[str, str] | None = None) -> Scenario:
        audit, before = self._audit, self.before
        after = _totals(audit, audit.replay(fix.fixes, moved_to))
        saved_usd = (
            None
            if before.input_usd is None or after.input_usd is None
            else round(before.input_usd - after.input_usd, 6)
        )
        saved_tokens = (before.input_tokens - before.read_tokens) - (after.input_tokens - after.read_tokens)
        is_conditional = fix.fixes.strips_attribution and any(
            turn.provider_reason == UNKNOWN_DESTINATION for turn in audit.turns
        )
        how = fix.how or CAUSES[fix.causes[0]].remedy
        return Scenario(name, fix.title, how, before.hit_rate, after, saved_usd, saved_tokens, is_conditional)

    def best_fixes(self) -> list[Scenario]:
        """Those that answer a miss in the capture, or cost nothing to try, and save at least 1%."""
        verdicts = [turn.verdict for turn in self._audit.turns if turn.verdict and turn.verdict.lost_tokens]
        seen = {verdict.reason for verdict in verdicts}
        names = [
            name
            for name, fix in self._fixes.items()
            if seen.intersection(fix.causes) or name in ("ttl_5m", "drop_unused_servers")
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
        together = stabilizer = structs.replace(_STABILIZER, strips_attribution=is_stripped)
        for scenario in reversed([each for each in alone if each.saves]):
            chosen = structs.asdict(self._fixes[scenario.name].fixes)
            together = structs.replace(together, **{field: value for field, value in chosen.items() if value})
        combined = {
            "stabilize": _Fix(
                "Run the stabilizer", "Pass each request through `prefix-audit stabilize`.", stabilizer
            ),
            "all": _Fix(
                "All fixes together", "The stabilizer, with every other fix that saves on its own.", together
            ),
        }
        return _ranked([*alone, *(self._scenario(name, fix) for name, fix in combined.items())])

    def on_providers(self, names: Sequence[str]) -> list[Scenario]:
        current = {turn.provider for turn in self._audit.turns}
        variants = [("", "as it is", Fixes()), ("+stabilize", "stabilized", _STABILIZER)]
        return [
            structs.replace(
                self._scenario(
                    name + suffix,
                    _Fix(f"On {name}, {title}", "The same requests and model.", fixes),
                    dict.fromkeys(current, name),
                ),
                conditional=False,
            )
            for name in names
            for suffix, title, fixes in variants
        ]
