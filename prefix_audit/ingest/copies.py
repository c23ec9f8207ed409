"""One exchange is one exchange: keep its richest record, and complete it from the others."""

from msgspec import structs

from prefix_audit.cache.tree import Fold
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.fingerprints.types import Fingerprint, Owner
from prefix_audit.ingest.arrival import Arrival, Sent
from prefix_audit.jsonio import digest

# What a poorer record may know and the richest may not.
_FILLED = (
    *("usage", "started", "answered", "status", "ttft_ms", "request_id", "client_version", "is_claude_code"),
    *("session", "session_name", "agent", "agent_type", "is_subagent", "route", "route_name", "gateway"),
    *("events", "contents", "stated_reason", "stated_usd", "reply_id", "reply_calls"),
)
# The nearer to the provider, the more a record shows of what its cache saw.
_NEARNESS = {"client": 0, "": 1, "gateway": 1, "upstream": 2}


def _richness(request: Fingerprint) -> tuple[object, ...]:
    usage = request.usage
    return (
        request.has_body,
        BlindSpot.TRUNCATED_STRINGS not in request.blind_spots,
        -len(request.blind_spots),
        _NEARNESS[request.side],
        request.has_url and bool(request.provider),
        usage is not None,
        (usage and usage.output) or 0,
        bool(request.parent_id),
    )


def are_two_sides(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether the two were recorded on different sides of a gateway."""
    has_two_hosts = one.has_url and other.has_url and one.origin != other.origin
    return has_two_hosts or (one.side != other.side and "gateway" in (one.side, other.side))


def _completed(best: Arrival, other: Arrival) -> Arrival:
    mine, theirs = best.request, other.request
    gaps = {name: value for name in _FILLED if not getattr(mine, name) and (value := getattr(theirs, name))}
    names = zip(structs.astuple(mine.owner), structs.astuple(theirs.owner), strict=True)
    request = structs.replace(mine, **gaps, owner=Owner(*(own or its for own, its in names)))
    is_client = theirs.has_body and theirs.side != "gateway" and are_two_sides(mine, theirs)
    is_client = is_client and _NEARNESS[theirs.side] <= _NEARNESS[mine.side] and not theirs.blind_spots
    client_side = Sent(theirs, other.history) if is_client else best.client_side or other.client_side
    return Arrival(request, best.history, gaps.get("started", best.time), client_side, best.rank)


class _Exchanges:
    def __init__(self, inputs: list[list[Arrival]]) -> None:
        self.inputs: list[list[Arrival | None]] = [list(arrivals) for arrivals in inputs]
        # For each id, the exchanges that bear it, each as a one-item list of where its record stands.
        self._known: dict[bytes, list[list[tuple[int, int]]]] = {}
        self._histories = Fold(b"", lambda before, node: digest(before, node.piece.any_key_order))

    def _content(self, arrival: Arrival) -> object:
        head = (*arrival.request.tools, *arrival.request.system)
        return self._histories[arrival.history.tail], [piece.any_key_order for piece in head]

    def _are_same(self, first: Arrival, second: Arrival) -> bool:
        """Stubs, scrubbers and retries reuse ids, so nothing else may contradict them."""
        one, other = first.request, second.request
        if one.has_failed != other.has_failed or (one.scope and other.scope and one.scope != other.scope):
            return False
        if are_two_sides(one, other):
            return True
        if one.reply_id and other.reply_id and one.reply_id != other.reply_id and one.format == other.format:
            return False
        if one.has_body and other.has_body and one.blind_spots == other.blind_spots:
            return self._content(first) == self._content(second)
        return True

    def add(self, place: tuple[int, int], arrival: Arrival) -> None:
        request = arrival.request
        keys = request.ids or ((request.identity,) if request.identity else ())
        exchange = [place]
        # Only the latest few: a stub may give one id to every reply.
        for known in (each for key in keys for each in self._known.get(key, ())[-8:]):
            kept = self.inputs[known[0][0]][known[0][1]]
            if kept and self._are_same(kept, arrival):
                exchange = known
                self._join(exchange, kept, place, arrival)
                break
        for key in keys:
            self._known.setdefault(key, []).append(exchange)

    def _join(
        self, exchange: list[tuple[int, int]], kept: Arrival, place: tuple[int, int], new: Arrival
    ) -> None:
        # Of two equal sides of a gateway, the upstream one left later.
        is_sent_on = are_two_sides(kept.request, new.request) and new.time > kept.time
        if (_richness(new.request), is_sent_on) > (_richness(kept.request), False):
            kept, new, exchange[0], place = new, kept, place, exchange[0]
        self.inputs[exchange[0][0]][exchange[0][1]] = _completed(kept, new)
        self.inputs[place[0]][place[1]] = None


def without_copies(inputs: list[list[Arrival]]) -> list[list[Arrival]]:
    exchanges = _Exchanges(inputs)
    for number, arrivals in enumerate(inputs):
        for index, arrival in enumerate(arrivals):
            exchanges.add((number, index), arrival)
    return [[each for each in arrivals if each] for arrivals in exchanges.inputs]
