"""The two sides of a gateway: which records could be one exchange, and what each side calls things."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import structs

from prefix_audit.cache.tree import ROOT, Node
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.arrival import Arrival
from prefix_audit.prefix.segments import HISTORY

# The nearer to the provider, the more a record shows of what its cache saw.
NEARNESS = {"client": 0, "": 1, "gateway": 1, "upstream": 2}
# How far the clocks of two machines may differ.
_SKEW_SECONDS = 3.0
# Providers that a client calls in order to reach another.
_RELAYS = ("", "openrouter", "anthropic-compatible", "openai-compatible")
_RENAMED = (("model",), ("route", "route_name"))


def vantage(request: Fingerprint) -> tuple[str, str, str]:
    """Where a record was made. Two exchanges seen from one place are one only if their ids say so."""
    return request.side, request.origin, request.format


def are_two_sides(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether the two were recorded on different sides of a gateway."""
    has_two_hosts = one.has_url and other.has_url and one.origin != other.origin
    return has_two_hosts or (one.side != other.side and "gateway" in (one.side, other.side))


def latest_words(tail: Node) -> bytes:
    """What a request ends with, in a form that survives translation to another API."""
    while tail is not ROOT and tail.piece.kind != HISTORY:
        tail = tail.parent
    return b"" if tail is ROOT else tail.piece.call_id or tail.piece.any_spacing


def clues(arrival: Arrival) -> Iterator[tuple[object, ...]]:
    """What the records of one exchange share though a gateway replaced its ids, the surest first."""
    request, usage = arrival.request, arrival.request.usage
    if request.reply_calls:
        yield "call", request.reply_calls[0]
    if usage and usage.total and usage.output is not None:
        yield "usage", usage.total, usage.output
    if words := latest_words(arrival.history.tail):
        yield "words", words


def _is_relayed(request: Fingerprint) -> bool:
    return request.side != "upstream" and (bool(request.side) or request.provider in _RELAYS)


def could_be_one(earlier: Fingerprint, later: Fingerprint, clue: object) -> bool:
    """Whether two records that share a clue overlap in time, and nothing shows them to be two exchanges."""
    if earlier.started is None or later.started is None:
        return False
    if later.started > max(earlier.started, earlier.answered or 0) + _SKEW_SECONDS:
        return False
    if clue == "call":
        return True
    # A gateway's log makes up a session for a request that names none.
    sessions = {each.session for each in (earlier, later) if each.side != "gateway"} - {None}
    outputs = {each.usage.output for each in (earlier, later) if each.usage} - {None}
    # The same traffic may be sent to two backends at once, to compare them.
    are_peers = earlier.origin and later.origin and _is_relayed(earlier) == _is_relayed(later)
    has_gateway = earlier.side != later.side and "upstream" in (earlier.side, later.side)
    return len(sessions) <= 1 and len(outputs) <= 1 and (has_gateway or not are_peers)


def _names(request: Fingerprint, fields: Sequence[str]) -> tuple[Any, ...]:
    return tuple([getattr(request, field) for field in fields])


class Renaming:
    """Where only some exchanges were recorded twice, the others take the names of those that were.

    Otherwise a conversation would seem to change its model and route wherever one log begins or ends.
    """

    def __init__(self, joined: Iterable[tuple[Fingerprint, Sequence[Fingerprint]]]) -> None:
        """Each is the record that was kept, and all the records of its exchange."""
        self._names: defaultdict[object, set[tuple[Any, ...]]] = defaultdict(set)
        self._sides: dict[object, str] = {}
        for kept, records in joined:
            for each in (each for each in records if vantage(each) != vantage(kept)):
                for fields in _RENAMED:
                    self._names[vantage(each), _names(each, fields)].add(_names(kept, fields))
                if are_two_sides(each, kept) and each.has_body and "gateway" not in (each.side, kept.side):
                    self._sides |= {
                        vantage(each): each.side or "client",
                        vantage(kept): kept.side or "upstream",
                    }

    def __bool__(self) -> bool:
        return bool(self._names)

    def apply(self, arrival: Arrival) -> Arrival:
        request, place = arrival.request, vantage(arrival.request)
        changes: dict[str, Any] = {"side": self._sides.get(place, request.side)}
        for fields in _RENAMED:
            if len(names := self._names.get((place, _names(request, fields)), ())) == 1:
                changes.update(zip(fields, *names, strict=True))
        return structs.replace(arrival, request=structs.replace(request, **changes))
