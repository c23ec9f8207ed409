"""Correct recorded usage where a destination's own replies show it to be wrong."""

from collections import defaultdict
from itertools import pairwise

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


def _counts_twice(recorded: _Recorded) -> bool:
    """Some gateways leave the cached tokens inside the uncached count, so the total holds them twice."""
    if any(usage.total < 2 * _cached(usage) for _, usage in recorded):
        return False
    votes = [
        abs(usage.total - _cached(usage) - size) < abs(usage.total - size)
        for arrival, usage in recorded
        if _cached(usage) > tolerances.ESTIMATED_OFFSET.of(usage.total) and (size := counted_size(arrival))
        if not usage.has_several_passes and usage.total > tolerances.LARGEST_COUNTING_ERROR * size
    ] or [
        # Without bodies: each request reads what the one before it called uncached.
        abs(before.total - _cached(before) - after.read) <= tolerances.ANCHORED_OFFSET.of(after.read)
        for (arrival, before), (_, after) in pairwise(recorded)
        if after.read and not counted_size(arrival)
    ]
    return sum(votes) > max(1, sum(bool(usage.read) for _, usage in recorded) / 2)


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
