"""How much cache is enough: a local engine's hit rate at several sizes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.cache.profiles import Profile
from prefix_audit.pipeline import Audit
from prefix_audit.replay.run import Laid, serve
from prefix_audit.verdicts.types import Judged

Unit = Literal["tokens", "prompts"]
_UNLIMITED = 1 << 40


class Size(Struct, frozen=True):
    size: int
    hit_rate: float
    # The share of the input whose recorded read this size gets wrong. None where no read is recorded.
    unreproduced_share: float | None


class Capacity(Struct, frozen=True):
    """For one engine. Each of its hosts and models is given a cache of the size."""

    provider: str
    # Tokens of KV cache, or the prompts that slots and host memory hold together.
    unit: Unit
    # What the profile has now; None for no limit.
    configured: int | None
    sizes: list[Size]
    # The least of them past which more stops helping.
    enough: int


def _resized(profile: Profile, size: int) -> Profile:
    if profile.cache == "slots":
        return structs.replace(profile, saved_prompts=size - 1)
    return structs.replace(profile, capacity_tokens=size)


def _replayed(audit: Audit, judged: Sequence[Judged], size: int) -> Size:
    """Requests that a filter hides still take their room."""
    provider, resized = judged[0].destination.provider, cache(partial(_resized, size=size))
    moved = {
        each: structs.replace(each, profile=resized(each.profile))
        for each in set(audit.destinations)
        if each.provider == provider
    }
    laid = [Laid(each.prompt, each.cached, each.total, None) if each else None for each in audit.outcomes]
    outcomes = serve(audit.traffic, [moved.get(each) for each in audit.destinations], laid)
    total = read = recorded = wrong = 0
    for each in judged:
        if outcome := outcomes[each.turn.index]:
            predicted, usage = min(outcome.lookup.read, outcome.total), each.request.usage
            total, read = total + outcome.total, read + predicted
            if usage and usage.read is not None and each.turn.previous:
                recorded, wrong = recorded + usage.total, wrong + abs(predicted - usage.read)
    return Size(size, round(read / max(1, total), 4), round(wrong / recorded, 4) if recorded else None)


def _capacity(audit: Audit, judged: Sequence[Judged]) -> Capacity:
    profile, at = judged[0].destination.profile, cache(partial(_replayed, audit, judged))
    has_slots = profile.cache == "slots"
    configured = profile.saved_prompts + 1 if has_slots else profile.capacity_tokens
    # An engine refuses a request that its cache cannot hold.
    sizes = [1 if has_slots else 1 << max(each.outcome.total for each in judged if each.outcome).bit_length()]
    while at(sizes[-1]).hit_rate < at(_UNLIMITED).hit_rate - tolerances.SMALLEST_GAIN:
        sizes.append(2 * sizes[-1])
    enough = sizes[-1]
    shown = sorted({*sizes, 2 * enough, configured or enough})
    return Capacity(
        profile.name, "prompts" if has_slots else "tokens", configured, list(map(at, shown)), enough
    )


def capacities(ledger: Ledger) -> list[Capacity]:
    """The real size may be unknown, so an engine is shown if any size reproduces its recorded reads."""
    by_engine: defaultdict[str, list[Judged]] = defaultdict(list)
    for each in ledger.judged:
        profile = each.destination.profile
        if profile.is_local and profile.cache != "breakpoints" and each.whole and not each.request.has_failed:
            by_engine[profile.name].append(each)
    return [
        capacity
        for capacity in (_capacity(ledger.audit, judged) for judged in by_engine.values())
        if any((each.unreproduced_share or 0) <= tolerances.UNREPRODUCED_INPUT for each in capacity.sizes)
    ]
