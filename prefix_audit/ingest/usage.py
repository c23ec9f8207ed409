"""Correct recorded usage where a destination's own replies show it to be wrong."""

from collections import defaultdict
from statistics import median

from msgspec import structs

from prefix_audit import tolerances
from prefix_audit.dialects.usage import Usage
from prefix_audit.ingest.arrival import Arrival, Capture

_Recorded = list[tuple[Arrival, Usage]]


def counted_size(arrival: Arrival) -> int:
    """The tokens in a request's body by our own count, or 0 where the log does not hold all of it."""
    request = arrival.request
    if not request.has_body or request.is_continuation or request.blind_spots:
        return 0
    head = sum(piece.tokens for piece in (*request.tools, *request.system) if not piece.is_deferred)
    return head + arrival.history.tail.tokens


def _cached(usage: Usage) -> int:
    return (usage.read or 0) + (usage.write or 0)


def _shows_counting_twice(arrival: Arrival, usage: Usage, before: Usage | None, scale: float) -> bool:
    """Whether a total less its cached tokens is what that prompt's size is known to be."""
    if _cached(usage) <= tolerances.ESTIMATED_OFFSET.of(usage.total) or usage.has_several_passes:
        return False
    size = scale * counted_size(arrival)
    if size and abs(usage.total - _cached(usage) - size) <= tolerances.ESTIMATED_OFFSET.of(size):
        return usage.total > tolerances.LARGEST_COUNTING_ERROR * size
    # A request reads all of the one before it. That tells nothing where none of that one was cached.
    if not (before and usage.read and _cached(before) > tolerances.ESTIMATED_OFFSET.of(before.total)):
        return False
    return abs(before.total - _cached(before) - usage.read) <= tolerances.ANCHORED_OFFSET.of(usage.read)


def _counts_twice(recorded: _Recorded) -> bool:
    """Some gateways leave the cached tokens inside the uncached count, so the total holds them twice."""
    usages = [usage for _, usage in recorded]
    if any(usage.total < 2 * _cached(usage) for usage in usages):
        return False
    # A request that cached nothing shows how the destination's tokenizer compares with our count.
    ratios = [
        usage.total / size for each, usage in recorded if not _cached(usage) and (size := counted_size(each))
    ]
    scale = median(ratios or [1.0])
    pairs = zip(recorded, [None, *usages], strict=False)
    votes = sum(_shows_counting_twice(arrival, usage, before, scale) for (arrival, usage), before in pairs)
    return votes > max(1, sum(bool(usage.read) for usage in usages) / 2)


def _corrected(recorded: _Recorded) -> dict[Arrival, Arrival]:
    if all(usage.read is None for _, usage in recorded):
        return {}
    is_twice, corrected = _counts_twice(recorded), {}
    for arrival, usage in recorded:
        twice = _cached(usage) if is_twice else 0
        if twice or usage.read is None:
            # Once a destination has reported a read, an absent one is zero.
            usage = structs.replace(usage, total=usage.total - twice, read=usage.read or 0)
            request = structs.replace(arrival.request, usage=usage, was_double_counted=bool(twice))
            corrected[arrival] = structs.replace(arrival, request=request)
    return corrected


def correct_usage(capture: Capture) -> Capture:
    groups: defaultdict[object, _Recorded] = defaultdict(list)
    for arrival in capture.arrivals:
        request = arrival.request
        if request.usage and not request.has_failed:
            groups[request.destination, request.format, request.model].append((arrival, request.usage))
    corrected = {old: new for recorded in groups.values() for old, new in _corrected(recorded).items()}
    return structs.replace(capture, arrivals=tuple([corrected.get(each, each) for each in capture.arrivals]))
