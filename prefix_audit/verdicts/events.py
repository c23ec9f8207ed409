"""Likely causes, for a log without the requests: what the client did just before, and where the read stopped.

An event is listed only if rebuilds are far more common after it than otherwise: see docs/verdicts.md.
"""

from prefix_audit import tolerances
from prefix_audit.captures.evidence import ContentKind, Event
from prefix_audit.models import claude_model
from prefix_audit.replay.run import Outcome
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Change, Explanation, ReadStop

# Each event with the cause and the path that it points to, the strongest first.
TRIGGERS = {
    "upgrade": ("system_changed", "system"),
    Event.MICROCOMPACTION: ("history_changed", "messages"),
    Event.RESUME: ("injected_context_changed", "messages"),
    Event.REWIND: ("history_changed", "messages"),
    Event.SETTING: ("parameter_changed", "thinking"),
    "lifetime": ("parameter_changed", "cache_control.ttl"),
    Event.SKILL: ("injected_context_changed", "messages"),
    Event.TOOL_SEARCH: ("tool_added", "tools"),
    "prompt_after_thinking": ("thinking_dropped", "messages"),
    "context_shrank": ("history_changed", "messages"),
    Event.INTERRUPT: ("history_changed", "messages"),
    Event.PERMISSION_MODE: ("system_changed", "system"),
}

# Most requests after one of the others still hit, so a replay does not hold those against a fix.
USUALLY_REBUILDS = set(TRIGGERS) - {"prompt_after_thinking", Event.INTERRUPT, Event.PERMISSION_MODE}


def _drops_thinking(turn: Turn) -> bool:
    """Whether a new prompt makes an older model leave out thinking that is already in the cache."""
    claude, earlier = claude_model(turn.request.model), turn.previous
    if Event.NEW_PROMPT not in turn.request.events or not claude or claude.keeps_thinking:
        return False
    while earlier and Event.NEW_PROMPT not in earlier.request.events:
        if any(each.kind == ContentKind.THINKING for each in earlier.request.contents):
            return True
        earlier = earlier.previous
    return False


def events_before(turn: Turn, previous: Turn, outcome: Outcome, earlier: Outcome) -> set[str]:
    """Those that the log states, and those that show in the two requests' versions and usage."""
    shown = {
        "upgrade": len({turn.request.client_version, previous.request.client_version} - {None}) > 1,
        "lifetime": len({outcome.prompt.last_marker_ttl, earlier.prompt.last_marker_ttl} - {None}) > 1,
        "prompt_after_thinking": _drops_thinking(turn),
        "context_shrank": earlier.total - outcome.total > tolerances.ANCHORED_OFFSET.of(earlier.total),
    }
    return {*map(str, turn.request.events), *(name for name, holds in shown.items() if holds)}


def likely_cause(
    turn: Turn, previous: Turn, outcome: Outcome, earlier: Outcome, stop: ReadStop
) -> Explanation | None:
    events = events_before(turn, previous, outcome, earlier)
    for trigger, (code, path) in TRIGGERS.items():
        if trigger in events:
            return Explanation(code, "event", Change(code, path), str(trigger), is_likely=True)
    if stop == "history" and outcome.profile.cache == "breakpoints":
        # It found an older entry of this conversation, so something after that entry differed.
        # A cache without markers may serve part of a prefix for reasons of its own.
        return Explanation("history_changed", "usage", Change("history_changed", "messages"), is_likely=True)
    return None
