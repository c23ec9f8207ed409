"""Carry what a fix changes in the model over to the recorded bill.

A recorded miss that the fix does not cure stays a miss, so a saving is a difference between like things.
"""

from collections.abc import Collection, Sequence

from prefix_audit import tolerances
from prefix_audit.accounts.charges import Charge, predicted_charge
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.replay.learn import is_reproduced
from prefix_audit.replay.run import Outcome
from prefix_audit.verdicts.types import Judged


def _stays_a_miss(judged: Judged, recorded: int, predicted: int, cured: Collection[str]) -> bool:
    """Whether it missed for a reason that the model does not hold, and the fix does not touch."""
    verdict = judged.verdict
    if not (verdict and verdict.reason):
        return False
    if verdict.reason in cured:
        return not judged.is_comparable and bool(verdict.further_causes)
    is_surprise = predicted - recorded > tolerances.ESTIMATED_OFFSET.of(predicted)
    is_outside_model = not judged.is_comparable and verdict.evidence in ("provider", "event")
    return verdict.miss_class == "unexplained" or is_surprise or is_outside_model


def _lifetimes(outcome: Outcome) -> set[int]:
    return {ttl for _, ttl in outcome.prompt.breakpoints}


def recharged(judged: Judged, charge: Charge, after: Outcome, cured: Collection[str]) -> Charge:
    before = judged.outcome
    if not (before and charge.is_recorded):
        return predicted_charge(after)
    reason = judged.verdict.reason if judged.verdict else None
    if charge.read is None or (
        after.lookup == before.lookup and after.total == before.total and reason not in cured
    ):
        return charge
    was_read, was_written, _ = before.lookup.within(before.total)
    is_read, is_written, _ = after.lookup.within(after.total)
    growth, gain, written = after.total - before.total, is_read - was_read, charge.write or 0
    if _stays_a_miss(judged, charge.read, was_read, cured):
        read = min(charge.read + min(0, growth), is_read if gain < 0 else charge.read)
    elif reason in cured and gain >= 0:
        read = max(is_read, charge.read + min(0, growth))
    else:
        # A read beyond the model's came from before the capture, and a gain does not add to it.
        read = min(charge.read + gain, max(charge.read, is_read))
    total = max(0, charge.total + growth)
    read = max(0, min(read, total))
    stored = is_read + is_written
    if after.profile.cache == before.profile.cache:
        stored += charge.read + written - was_read - was_written
    has_writes = after.profile.cache == "breakpoints" or (
        written and after.profile.cache == before.profile.cache
    )
    write = max(0, min(stored, total) - read) if has_writes else 0
    if written and _lifetimes(after) == _lifetimes(before):
        return Charge(total, read, write, write * charge.write_1h // written, False)
    return Charge(total, read, write, write if _lifetimes(after) == {ONE_HOUR} else 0, False)


def unreproduced_share(judged: Sequence[Judged]) -> float:
    """How much of the follow-ups' input the model puts on the wrong side of the cache, for no known cause."""
    wrong = total = 0
    for each in judged:
        verdict, usage = each.verdict, each.request.usage
        if (
            verdict
            and usage
            and usage.read is not None
            and verdict.expected_read is not None
            and each.turn.previous
        ):
            total += usage.total
            is_understood = (
                verdict.reason and verdict.miss_class != "unexplained" and verdict.expected_read > usage.read
            )
            if not (is_understood or is_reproduced(verdict.expected_read, usage.read, usage.total)):
                wrong += abs(verdict.expected_read - usage.read)
    return wrong / max(total, 1)
