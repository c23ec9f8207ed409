"""Likely causes, for a log without the requests: what the client did just before, and where the read stopped.

An event is listed only if rebuilds are far more common after it than otherwise: see docs/verdicts.md.
"""

from prefix_audit.captures.evidence import Event
from prefix_audit.replay.run import Outcome
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Cause, Change, ReadStop

# The strongest first.
TRIGGERS = {
    "upgrade": ("system_changed", "client_version"),
    "lifetime": ("parameter_changed", "cache_control.ttl"),
    Event.MICROCOMPACTION: ("history_changed", "messages"),
    Event.RESUME: ("injected_context_changed", "messages"),
    Event.PERMISSION_MODE: ("system_changed", "system"),
    Event.SETTING: ("parameter_changed", "thinking"),
    Event.TOOL_SEARCH: ("tool_added", "tools"),
    Event.SKILL: ("injected_context_changed", "messages"),
    Event.REWIND: ("history_changed", "messages"),
}


def _lifetime(outcome: Outcome) -> int | None:
    return outcome.prompt.breakpoints[-1].ttl_seconds if outcome.prompt.breakpoints else None


def events_before(turn: Turn, previous: Turn, outcome: Outcome, earlier: Outcome) -> set[str]:
    """Those that the log states, and those that show in the two requests' versions and usage."""
    versions = {turn.request.client_version, previous.request.client_version} - {None}
    lifetimes = {_lifetime(outcome), _lifetime(earlier)} - {None}
    shown = {"upgrade": len(versions) > 1, "lifetime": len(lifetimes) > 1}
    return {*map(str, turn.request.events), *(name for name, holds in shown.items() if holds)}


def likely_cause(
    turn: Turn, previous: Turn, outcome: Outcome, earlier: Outcome, stop: ReadStop
) -> Cause | None:
    events = events_before(turn, previous, outcome, earlier)
    for trigger, (code, path) in TRIGGERS.items():
        if trigger in events:
            return Cause(code, "event", Change(code, path), str(trigger), is_likely=True)
    if stop == "history":
        # The cache was there and held the conversation's start, so something after that start differed.
        return Cause("history_changed", "usage", Change("history_changed", "messages"), is_likely=True)
    return None
