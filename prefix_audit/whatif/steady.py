"""Replay only the requests whose reads a fix could change.

Most requests in a transcript are steady: each comes soon after the one before it, and reads just what that
stored. That holds under any lifetime. The few that are still replayed keep the cache warm for the rest.
"""

from collections import Counter

from msgspec import structs

from prefix_audit.accounts.charges import Charge
from prefix_audit.cache.view import Fixes
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.ir import FIVE_MINUTES, ONE_HOUR
from prefix_audit.replay.destinations import Destination
from prefix_audit.replay.run import Outcomes, lay_out_again, serve
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Judged


def _is_steady(judged: Judged, audit: Audit) -> bool:
    turn, outcome, earlier, usage = judged.turn, judged.outcome, judged.earlier, judged.request.usage
    if turn.is_whole or not (turn.previous and outcome and earlier and usage and judged.verdict):
        return False
    path, before = audit.traffic.paths[turn.index], audit.traffic.paths[turn.previous.index]
    return (
        path is not None
        and before is not None
        and path.request is before.request
        and path.history.tail.parent is before.history.tail
        and judged.destination is audit.destinations[turn.previous.index]
        and outcome.profile.follows_claude_rules
        and turn.time - turn.previous.time <= FIVE_MINUTES
        and earlier.prompt.scale.is_stored_size_exact
        and outcome.prompt.scale.is_stored_size_exact
        and outcome.lookup.read == usage.read
        and not judged.verdict.reason
    )


class SteadyTurns:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._destinations = audit, list[Destination | None](audit.destinations)
        self.turns = {each.turn for each in audit.judged if _is_steady(each, audit)}
        continuations = Counter([path.history.tail.parent for path in audit.traffic.paths if path])
        # For each turn, the latest before it that is replayed, and how many turns back that is.
        replayed: dict[Turn | None, tuple[Turn, int]] = {}
        for each in audit.judged:
            turn, previous = each.turn, each.turn.previous
            if not (previous and each.earlier and turn in self.turns):
                continue
            last, steps = replayed.get(previous, (previous, 0))
            is_in_reach = turn.time - last.time <= FIVE_MINUTES and steps + 1 < each.earlier.profile.lookback
            if last in self.turns and steps and is_in_reach and continuations[each.earlier.prompt.tail] == 1:
                self._destinations[previous.index], replayed[turn] = None, (last, steps + 1)
            else:
                replayed[turn] = previous, 1

    def replay_others(self, fixes: Fixes) -> Outcomes:
        """The outcomes of steady turns mean nothing."""
        traffic = self._audit.traffic
        laid = lay_out_again(traffic, self._destinations, fixes, self._audit.outcomes)
        for turn in self.turns:
            # It read an entry that may be left out, so its read says nothing of the sizes of the others.
            if each := laid[turn.index]:
                laid[turn.index] = structs.replace(each, recorded_read=None)
        return serve(traffic, self._destinations, laid, explains=False)


def steady_charge(judged: Judged, charge: Charge, fixes: Fixes) -> Charge:
    """Only the price of its write can change."""
    assert judged.outcome
    if not (charge.write and fixes.ttl_seconds) or fixes.ttl_seconds == judged.outcome.prompt.last_marker_ttl:
        return charge
    return Charge(
        charge.total, charge.read, charge.write, charge.write if fixes.ttl_seconds == ONE_HOUR else 0
    )
