"""Weigh two replays of the same requests against their recorded reads."""

from collections.abc import Iterable
from typing import NamedTuple

from prefix_audit import tolerances
from prefix_audit.replay.run import Outcome, Outcomes
from prefix_audit.threads.by_usage import stored_tokens
from prefix_audit.threads.turn import Turn

# A rule needs this many reads that only it explains, and so many of them for each one that it gets wrong.
_LEAST_WINS, _WINS_PER_LOSS = 2, 4
# How likely it may be that misses of some other cause fell just where the rule puts them.
_LARGEST_CHANCE = 0.02
# How often a read rises to just where a wrong rule puts it, at a cautious guess.
_LUCKY_READ = 0.1


class Weighing(NamedTuple):
    # The reads that only the new rule explains, and those that only the old one does.
    wins: int
    losses: int
    # How likely the wins are without the new rule.
    chance: float
    # The reads above zero that the new rule explains. With none, it only restates that nothing was cached.
    hits: int

    @property
    def lead(self) -> int:
        return self.wins - self.losses

    @property
    def is_refuted(self) -> bool:
        return self.wins < _WINS_PER_LOSS * self.losses

    @property
    def is_ahead(self) -> bool:
        return self.wins >= _LEAST_WINS and not self.is_refuted

    @property
    def is_clear(self) -> bool:
        return self.is_ahead and self.hits >= _LEAST_WINS and self.chance <= _LARGEST_CHANCE


def is_reproduced(predicted: int, recorded: int, total: int) -> bool:
    return abs(predicted - recorded) <= tolerances.REPRODUCED_READ.of(total)


def _recorded_read(turn: Turn) -> int | None:
    """None where it tells nothing of the rules, since it may come from before the capture."""
    usage = turn.request.usage
    if not (usage and turn.compared) or usage.read is None or turn.request.has_failed:
        return None
    is_rerun = not turn.previous and usage.read >= stored_tokens(usage) - tolerances.FEW_TOKENS.tokens
    return None if is_rerun else usage.read


def _is_near(predicted: int, recorded: int) -> bool:
    return abs(predicted - recorded) <= tolerances.ESTIMATED_OFFSET.of(recorded)


def is_surprise(turn: Turn, outcome: Outcome | None) -> bool:
    recorded = _recorded_read(turn)
    return bool(outcome and recorded is not None and not _is_near(outcome.lookup.read, recorded))


def weigh(turns: Iterable[Turn], old: Outcomes, new: Outcomes, *, exactly: bool = False) -> Weighing:
    """`exactly` is for a rule whose whole effect lies within the error of a counted place."""
    wins = losses = hits = won_by_missing = expected = stray_misses = 0
    for turn in turns:
        recorded, before, after = _recorded_read(turn), old[turn.index], new[turn.index]
        if recorded is None or not (before and after):
            continue
        was, now = before.lookup.read, after.lookup.read
        was_right, is_right = (
            each == recorded if exactly else _is_near(each, recorded) for each in (was, now)
        )
        hits += is_right and min(now, recorded) > 0
        if not exactly and _is_near(was, now):
            expected += was > 0
            stray_misses += recorded < was and not was_right
        elif is_right and not was_right:
            wins += 1
            won_by_missing += now < was and not exactly
        elif was_right and not is_right:
            losses += 1
    # Any fault can lower a read, so a miss proves as little as this backend's misses are common.
    stray_rate = (stray_misses + 1) / (expected + 2)
    return Weighing(wins, losses, stray_rate**won_by_missing * _LUCKY_READ ** (wins - won_by_missing), hits)
