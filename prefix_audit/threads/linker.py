"""Put requests in time order, and find the one that each continues: by its id, its content or its usage."""

from collections import Counter

from msgspec import structs

from prefix_audit.cache.tree import ROOT
from prefix_audit.captures.evidence import BlindSpot, Event
from prefix_audit.ingest.arrival import Arrival, Capture
from prefix_audit.jsonio import digest
from prefix_audit.privacy.names import Namer
from prefix_audit.threads.by_content import ContentLinker
from prefix_audit.threads.by_usage import UsageLinker
from prefix_audit.threads.continuations import rebuild_continuation
from prefix_audit.threads.index import Link
from prefix_audit.threads.turn import Turn


class _Linker:
    def __init__(self, capture: Capture, namer: Namer) -> None:
        self._tree, self._namer = capture.tree, namer
        self._by_reply: dict[tuple[str | None, bytes], Turn] = {}
        self._by_content, self._by_usage = ContentLinker(), UsageLinker(capture.arrivals)
        # A format that names parents leaves them out only for a conversation's first request.
        self._naming = {each.request.format for each in capture.arrivals if each.request.parent_id}
        self._latest: dict[tuple[str | None, bytes], Turn] = {}
        self._starts_seen: Counter[bytes] = Counter()

    def _new_thread(self, arrival: Arrival) -> str:
        request, prompt = arrival.request, self._by_content.keys[arrival.history.tail].whole
        identity = digest((request.session or "").encode(), request.agent, prompt or request.reply_id)
        thread = self._namer.hmac(identity + b"%d" % self._starts_seen[identity])
        self._starts_seen[identity] += not request.has_failed
        return thread

    def turn(self, index: int, position: int, arrival: Arrival) -> Turn:
        named = self._by_reply.get((arrival.request.scope, arrival.request.parent_id))
        if named and arrival.request.is_continuation and named.is_whole:
            arrival = rebuild_continuation(arrival, named, self._tree)
        request = arrival.request
        has_history = request.has_body and not request.is_continuation
        is_anonymous = not request.has_body and request.format not in self._naming
        if named:
            link = Link(named)
        elif has_history:
            link = self._by_content.link(arrival)
        elif request.is_summary_call:
            link = Link(self._latest.get((request.session, request.agent)))
        else:
            link = self._by_usage.link(arrival) if is_anonymous else Link()
        previous, keys = link.previous, self._by_content.keys
        start = self._by_content.closest_start(arrival) if has_history and not previous else None
        turn = Turn(
            index,
            position,
            request,
            arrival.history,
            arrival.time,
            arrival.client_side,
            has_history and BlindSpot.TRUNCATED_STRINGS not in request.blind_spots,
            previous.thread if previous else self._new_thread(arrival),
            previous,
            previous or start,
            start is not None and keys[start.history.tail].whole != keys[arrival.history.tail].whole,
            link.follows_compaction or Event.COMPACTION in request.events,
            link.is_bare_summary_call or request.is_summary_call,
            link.is_guessed,
        )
        if not request.has_failed:
            if request.reply_id:
                self._by_reply[request.scope, request.reply_id] = turn
            if has_history:
                self._by_content.remember(turn)
            elif is_anonymous:
                self._by_usage.remember(turn)
            elif not request.is_summary_call:
                self._latest[request.session, request.agent] = turn
        return turn


def link(capture: Capture, namer: Namer) -> tuple[Turn, ...]:
    linker = _Linker(capture, namer)
    in_time_order = sorted(enumerate(capture.arrivals), key=lambda each: (each[1].time, each[1].rank))
    return tuple([linker.turn(index, *each) for index, each in enumerate(in_time_order)])


def link_pair(capture: Capture, namer: Namer) -> tuple[Turn, Turn]:
    """Two requests that the user chose to compare, in that order, whatever their times and contents."""
    linker, (one, other) = _Linker(capture, namer), capture.arrivals
    first = linker.turn(0, 0, one)
    second = linker.turn(1, 1, structs.replace(other, time=max(one.time, other.time)))
    if first.history.tail.reply is ROOT and second.history.tail.reply is ROOT:
        return first, structs.replace(second, compared=first)
    return first, structs.replace(second, compared=first, previous=first, has_other_prompt=False)
