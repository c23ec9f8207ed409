"""Judge every turn: what changed, whether it missed, why, and how many tokens that lost."""

from collections.abc import Sequence

from msgspec import structs

from prefix_audit import codes
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.models import model_identity
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.replay.destinations import (
    UNKNOWN_DESTINATION,
    Destination,
    Destinations,
    reads_past_attribution,
)
from prefix_audit.replay.run import Outcome, Outcomes, Traffic
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.causes import Miss, explain, stored_position
from prefix_audit.verdicts.changes import changes_between, key_changes
from prefix_audit.verdicts.hits import read_against, shareable
from prefix_audit.verdicts.patterns import Changes, with_patterns
from prefix_audit.verdicts.sides import Sides
from prefix_audit.verdicts.types import Evidence, Judged, Verdict

# Two logs that differ in one of these show differences that the requests did not have.
_ALTERS_TEXT = frozenset(
    {BlindSpot.SYSTEM_PROMPT, BlindSpot.KEY_ORDER, BlindSpot.ATTRIBUTION, BlindSpot.THINKING}
)


def _is_comparable(turn: Turn) -> bool:
    other = turn.compared
    if not (other and turn.is_whole and other.is_whole):
        return False
    if turn.request.side and other.request.side and turn.request.side != other.request.side:
        # What differs between the two sides of a gateway may be the gateway's doing.
        return False
    return not (turn.request.blind_spots ^ other.request.blind_spots) & _ALTERS_TEXT


def _changes(turn: Turn, outcomes: Outcomes, is_comparable: bool) -> Changes:
    outcome, earlier = outcomes[turn.index], outcomes[turn.compared.index] if turn.compared else None
    if not (outcome and earlier):
        return ()
    if is_comparable:
        return changes_between(earlier.prompt, outcome.prompt, turn.request.history_key)
    # A log without bodies shows the model, and not the other parameters of a request that it does hold.
    is_alike = turn.compared and turn.is_whole == turn.compared.is_whole
    changes = key_changes(earlier.prompt, outcome.prompt)
    return changes if is_alike else tuple(each for each in changes if each.code == "model_changed")


def _has_moved(turn: Turn, here: Destination, there: Destination) -> bool:
    """What only one of the two records shows is no move."""
    if here is there or not turn.compared:
        return False
    if here.route and there.route and here.route != there.route:
        return True
    mine, theirs = turn.request, turn.compared.request
    are_alike = (mine.format, mine.has_url, mine.side) == (theirs.format, theirs.has_url, theirs.side)
    return are_alike and here.host != there.host


class _Judge:
    def __init__(self, turns: Sequence[Turn], destinations: Destinations) -> None:
        self._destinations = destinations
        # The hosts and models whose usage ever shows a read or a write.
        caching = {
            destination
            for turn, destination in zip(turns, destinations, strict=True)
            if (usage := turn.request.usage) and (usage.read or usage.write)
        }
        self._caching = {(each.host, each.model) for each in caching}
        # The engines whose recorded reads show that they ignore a changed attribution block.
        self._ignoring = {
            destination
            for turn, destination in zip(turns, destinations, strict=True)
            if destination.profile.is_local and reads_past_attribution(turn)
        }

    def verdict(
        self, turn: Turn, outcome: Outcome, earlier: Outcome | None, changes: Changes, is_comparable: bool
    ) -> Verdict | None:
        usage, compared = turn.request.usage, turn.compared
        recorded = usage.read if usage else None
        if recorded is None and not (turn.is_whole and (is_comparable or not turn.previous)):
            return None
        if changes and earlier:
            changes = tuple([each for each in changes if each.position < stored_position(earlier)])
        reading = read_against(turn, outcome, earlier, changes, is_comparable)
        hits = reading.expected_hit, reading.actual_hit, reading.expected_read
        if reading.is_hit:
            return Verdict(*hits)
        if not (compared and earlier):
            reason = "unknown" if turn.previous else "cold_start"
            evidence: Evidence = "request" if turn.is_whole else "usage"
            return Verdict(*hits, reason, codes.miss_class(reason, within_conversation=False), evidence)
        here, there = self._destinations[turn.index], self._destinations[compared.index]
        read = outcome.lookup.read if recorded is None else recorded
        is_never_cached = recorded is not None and (here.host, here.model) not in self._caching
        has_moved = _has_moved(turn, here, there)
        if has_moved and model_identity(here.model) == model_identity(there.model):
            # Only the host's spelling of the model changed.
            changes = tuple([each for each in changes if each.code != "model_changed"])
        miss = Miss(
            turn,
            compared,
            outcome,
            earlier,
            is_comparable,
            changes,
            reading,
            read,
            has_moved,
            is_never_cached,
            here.profile.is_local and here not in self._ignoring,
        )
        cause, further = explain(miss)
        is_rewritten = turn.has_other_prompt or (turn.follows_compaction and cause.code != "compaction")
        target = min(reading.target, shareable(outcome, read)) if is_rewritten else reading.target
        miss_class = codes.miss_class(cause.code, within_conversation=bool(turn.previous))
        return Verdict(
            *hits,
            cause.code,
            miss_class,
            cause.evidence,
            cause.trigger,
            miss_class != "unexplained"
            and (cause.is_likely or (turn.is_link_guessed and cause.evidence != "provider")),
            cause.change,
            further,
            0 if cause.code == "cold_start" else max(0, target - read),
            miss.read_stopped if turn.previous and recorded is not None else None,
        )


def judge(traffic: Traffic, destinations: Destinations, outcomes: Outcomes) -> tuple[Judged, ...]:
    turns = traffic.turns
    comparable = list(map(_is_comparable, turns))
    changes = with_patterns(turns, [_changes(turn, outcomes, comparable[turn.index]) for turn in turns])
    judge, sides, judged = _Judge(turns, destinations), Sides(traffic.tree), []
    for turn, destination, outcome, its, is_comparable in zip(
        turns, destinations, outcomes, changes, comparable, strict=True
    ):
        earlier = outcomes[turn.compared.index] if turn.compared else None
        is_served = not turn.request.has_failed
        verdict = judge.verdict(turn, outcome, earlier, its, is_comparable) if outcome and is_served else None
        each = Judged(turn, turn.request, destination, outcome, earlier, is_comparable, its, verdict)
        if verdict and turn.client_side:
            each = structs.replace(
                each, verdict=structs.replace(verdict, introduced_by=sides.introduced_by(each))
            )
        judged.append(each)
    return tuple(judged)


def is_doubtful(judged: Judged) -> bool:
    """Whether its miss may depend on a destination that the capture does not name."""
    if not (judged.changes and judged.verdict and judged.verdict.reason):
        return False
    has_attribution = any(change.segment == ATTRIBUTION for change in judged.changes)
    return has_attribution and judged.destination.reason == UNKNOWN_DESTINATION


def as_far_as_certain(judged: Judged, at_anthropic: Judged) -> Judged:
    """Only a miss that Anthropic would have too is certain at an unknown destination."""
    here, there = judged.verdict, at_anthropic.verdict
    if not (here and there and is_doubtful(judged)) or there.reason == here.reason:
        return judged
    if there.is_avoidable:
        further = (*there.further_causes, "dynamic_attribution_block")
        here = structs.replace(there, further_causes=further, expected_read=here.expected_read)
    elif here.is_avoidable:
        here = structs.replace(here, miss_class="conditional")
    return structs.replace(judged, verdict=here)
