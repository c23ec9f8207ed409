"""Carry what a fix changes in the model over to the recorded bill.

A recorded miss that the fix does not cure stays a miss, so a saving is a difference between like things.
"""

from collections.abc import Collection

from prefix_audit import tolerances
from prefix_audit.accounts.charges import Charge, predicted_charge
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.replay.run import Outcome
from prefix_audit.verdicts.types import Judged

_HOURLY = frozenset({ONE_HOUR})


def _stays_a_miss(judged: Judged, recorded: int, predicted: int, is_cured: bool) -> bool:
    """Whether it missed for a reason that the model does not hold, and the fix does not touch."""
    verdict = judged.verdict
    if not (verdict and verdict.reason):
        return False
    if is_cured:
        return not judged.is_comparable and bool(verdict.further_causes)
    is_surprise = predicted - recorded > tolerances.ESTIMATED_OFFSET.of(predicted)
    is_outside_model = not judged.is_comparable and verdict.evidence in ("provider", "event")
    return verdict.miss_class == "unexplained" or is_surprise or is_outside_model


def _moved_counts(
    judged: Judged, charge: Charge, before: Outcome, after: Outcome, is_cured: bool
) -> tuple[int, int, int]:
    was_read, was_written, _ = before.lookup.within(before.total)
    is_read, is_written, _ = after.lookup.within(after.total)
    recorded, written = charge.read or 0, charge.write or 0
    growth, gain = after.total - before.total, is_read - was_read
    if _stays_a_miss(judged, recorded, was_read, is_cured):
        read = min(recorded + min(0, growth), is_read if gain < 0 else recorded)
    elif is_cured and gain >= min(0, growth) - tolerances.FEW_TOKENS.tokens:
        # A fix that shortens the prompt also shortens the read, which is no loss.
        read = max(is_read, recorded + min(0, growth))
    else:
        # A read beyond the model's came from before the capture, and a gain does not add to it.
        read = min(recorded + gain, max(recorded, is_read))
    total = max(0, charge.total + growth)
    read = max(0, min(read, total))
    stored, is_same_kind = is_read + is_written, after.profile.cache == before.profile.cache
    if is_same_kind:
        stored += recorded + written - was_read - was_written
    has_writes = after.profile.cache == "breakpoints" or (written and is_same_kind)
    return total, read, max(0, min(stored, total) - read) if has_writes else 0


def _hourly_share(charge: Charge, before: Outcome, after: Outcome) -> float:
    was = {each.ttl_seconds for each in before.prompt.breakpoints}
    now = {each.ttl_seconds for each in after.prompt.breakpoints}
    return charge.write_1h / charge.write if charge.write and was == now else float(now == _HOURLY)


def recharged(judged: Judged, charge: Charge, after: Outcome, cured: Collection[str]) -> Charge:
    """Returns `charge` itself where the fix changes nothing."""
    before, is_cured = judged.outcome, bool(judged.verdict and judged.verdict.reason in cured)
    if before and after.lookup == before.lookup and after.total == before.total and not is_cured:
        return charge
    if not (before and charge.is_recorded):
        return predicted_charge(after)
    if charge.read is None:
        return charge
    total, read, write = charge.total, charge.read, charge.write or 0
    was, now = before.lookup, after.lookup
    if is_cured or now.read != was.read or now.write != was.write or after.total != before.total:
        total, read, write = _moved_counts(judged, charge, before, after, is_cured)
    return Charge(total, read, write, round(write * _hourly_share(charge, before, after)))
