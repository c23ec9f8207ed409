"""One exchange is one exchange: keep its richest record, and complete it from the others."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct, structs

from prefix_audit.cache.tree import Fold
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.fingerprints.types import Fingerprint, Owner
from prefix_audit.ingest.arrival import Arrival, Sent
from prefix_audit.ingest.sides import NEARNESS, Renaming, are_two_sides, clues, could_be_one, vantage
from prefix_audit.jsonio import digest

# What a poorer record may know and the richest may not.
_FILLED = (
    *("usage", "started", "answered", "status", "ttft_ms", "request_id", "client_version", "is_claude_code"),
    *("session", "session_name", "agent", "agent_type", "is_subagent", "route", "route_name", "gateway"),
    *("events", "contents", "stated_reason", "stated_usd", "reply_id", "reply_calls"),
)
# Only the latest few are tried: a stub may give one id to every reply.
_CANDIDATES = 8


def _richness(request: Fingerprint) -> tuple[object, ...]:
    usage = request.usage
    return (
        request.has_body,
        BlindSpot.TRUNCATED_STRINGS not in request.blind_spots,
        -len(request.blind_spots),
        NEARNESS[request.side],
        request.has_url and bool(request.provider),
        usage is not None,
        (usage and usage.output) or 0,
        bool(request.parent_id),
    )


def _completed(best: Arrival, other: Arrival) -> Arrival:
    mine, theirs = best.request, other.request
    gaps = {name: value for name in _FILLED if not getattr(mine, name) and (value := getattr(theirs, name))}
    names = zip(structs.astuple(mine.owner), structs.astuple(theirs.owner), strict=True)
    request = structs.replace(mine, **gaps, owner=Owner(*(own or its for own, its in names)))
    is_client = theirs.has_body and theirs.side != "gateway" and are_two_sides(mine, theirs)
    is_client = is_client and NEARNESS[theirs.side] <= NEARNESS[mine.side] and not theirs.blind_spots
    client_side = Sent(theirs, other.history) if is_client else best.client_side or other.client_side
    return Arrival(request, best.history, gaps.get("started", best.time), client_side, best.rank)


class _Exchange(Struct, eq=False, gc=False):
    # The richest record, completed from the others, and its place among the inputs.
    kept: Arrival
    place: tuple[int, int]
    records: tuple[Fingerprint, ...]

    def absorb(self, other: "_Exchange") -> None:
        kept, new = self.kept, other.kept
        # Of two equal sides of a gateway, the upstream one left later.
        is_sent_on = are_two_sides(kept.request, new.request) and new.time > kept.time
        if (_richness(new.request), is_sent_on) > (_richness(kept.request), False):
            kept, new, self.place = new, kept, other.place
        self.kept, self.records = _completed(kept, new), self.records + other.records


def _are_compatible(one: Fingerprint, other: Fingerprint) -> bool:
    return one.has_failed == other.has_failed and not (one.scope and other.scope and one.scope != other.scope)


def _content(arrival: Arrival, histories: Fold[bytes]) -> object:
    head = (*arrival.request.tools, *arrival.request.system)
    return histories[arrival.history.tail], [piece.any_key_order for piece in head]


def _are_same(first: Arrival, second: Arrival, histories: Fold[bytes]) -> bool:
    """Stubs, scrubbers and retries reuse ids, so nothing else may contradict them."""
    one, other = first.request, second.request
    if not _are_compatible(one, other):
        return False
    if are_two_sides(one, other):
        return True
    if one.reply_id and other.reply_id and one.reply_id != other.reply_id and one.format == other.format:
        return False
    # A copy may have been scrubbed of some words.
    is_proven = one.usage and one.started and (one.usage, one.started) == (other.usage, other.started)
    if one.has_body and other.has_body and one.blind_spots == other.blind_spots and not is_proven:
        return _content(first, histories) == _content(second, histories)
    return True


def _joined_by_id(inputs: list[list[Arrival]]) -> Iterator[_Exchange]:
    known: dict[bytes, list[_Exchange]] = {}
    histories = Fold(b"", lambda before, node: digest(before, node.piece.any_key_order))
    for number, arrivals in enumerate(inputs):
        for index, arrival in enumerate(arrivals):
            request = arrival.request
            keys = request.ids or ((request.identity,) if request.identity else ())
            exchange = _Exchange(arrival, (number, index), (request,))
            for earlier in [each for key in keys if key in known for each in known[key][-_CANDIDATES:]]:
                if _are_same(earlier.kept, arrival, histories):
                    earlier.absorb(exchange)
                    exchange = earlier
                    break
            else:
                yield exchange
            for key in keys:
                known.setdefault(key, []).append(exchange)


def _match(earlier: _Exchange, later: _Exchange, clue: object) -> bool:
    return (
        earlier.place[0] != later.place[0]
        and set(map(vantage, earlier.records)).isdisjoint(map(vantage, later.records))
        and _are_compatible(earlier.kept.request, later.kept.request)
        and all(could_be_one(one, other, clue) for one in earlier.records for other in later.records)
    )


def _joined_by_clues(exchanges: list[_Exchange]) -> Iterator[_Exchange]:
    known: dict[object, list[_Exchange]] = {}
    for exchange in sorted(exchanges, key=lambda each: each.kept.time):
        its = list(clues(exchange.kept))
        candidates = ((each, clue[0]) for clue in its for each in known.get(clue, ())[-_CANDIDATES:])
        if earlier := next((each for each, clue in candidates if _match(each, exchange, clue)), None):
            earlier.absorb(exchange)
        else:
            yield exchange
        for clue in its:
            known.setdefault(clue, []).append(earlier or exchange)


def without_copies(inputs: list[list[Arrival]]) -> list[list[Arrival]]:
    exchanges = list(_joined_by_id(inputs))
    if len(inputs) > 1 and len({vantage(each.request) for arrivals in inputs for each in arrivals}) > 1:
        exchanges = list(_joined_by_clues(exchanges))
    renaming = Renaming((each.kept.request, each.records) for each in exchanges if len(each.records) > 1)
    kept: list[list[Arrival]] = [[] for _ in inputs]
    for each in sorted(exchanges, key=attrgetter("place")):
        kept[each.place[0]].append(renaming.apply(each.kept) if renaming else each.kept)
    return kept
