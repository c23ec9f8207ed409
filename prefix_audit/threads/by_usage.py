"""Find the request that one continues where a log holds neither its body nor its parent's id.

A read of just what an earlier request stored is proof. Failing that, sizes and times give a guess.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from prefix_audit import tolerances
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.arrival import Arrival
from prefix_audit.models import model_identity
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.threads.index import Link
from prefix_audit.threads.turn import Turn

# How many of one sender's conversations are kept open.
_OPEN_CONVERSATIONS = 64
# The largest block to which a hosted automatic cache rounds a read down.
_LARGEST_BLOCK = 256
# Without a session, a turn is taken to add at most this share to its conversation.
_LARGEST_GROWTH = 0.25


def stored_tokens(usage: Usage) -> int:
    """What a request left in the cache: its read and write where writes are reported, else all of it."""
    return (usage.read or 0) + usage.write if usage.write else usage.total


def _is_read_by(earlier: Usage, later: Usage) -> bool:
    if not later.read or later.total < earlier.total:
        return False
    if earlier.write:
        return later.read == stored_tokens(earlier)
    # An engine also keeps the reply that it wrote.
    return -_LARGEST_BLOCK <= later.read - earlier.total <= (earlier.output or 0)


def _could_continue(earlier: Usage, later: Usage) -> bool:
    return later.total > earlier.total + tolerances.FEW_TOKENS.tokens


class UsageLinker:
    def __init__(self, arrivals: Sequence[Arrival]) -> None:
        # Gateways make up a session for each request that names none.
        self._uses = Counter(each.request.session for each in arrivals if not each.request.has_body)
        # The latest turn of each conversation, the oldest first.
        self._open: defaultdict[object, dict[str, Turn]] = defaultdict(dict)
        self._confirmed: set[str] = set()
        routed = (each.request for each in arrivals if each.request.route and not each.request.has_body)
        self._reads = {(self._sender(each), each.usage.read) for each in routed if each.usage}

    def _session(self, request: Fingerprint) -> str | None:
        return request.session if self._uses[request.session] > 1 else None

    def _sender(self, request: Fingerprint) -> object:
        owner = request.owner
        who = self._session(request) or (owner.key, owner.user)
        return request.scope, who, request.agent, model_identity(request.model)

    def _is_conversation(self, turn: Turn, usage: Usage, later: Fingerprint) -> bool:
        """After a move the read proves nothing, but a return to that route reads what the turn stored."""
        if turn.thread in self._confirmed:
            return True
        has_moved = later.route != turn.request.route
        return has_moved and bool(usage.write) and (self._sender(later), stored_tokens(usage)) in self._reads

    def link(self, arrival: Arrival) -> Link:
        request, usage = arrival.request, arrival.request.usage
        if not usage:
            return Link()
        latest = [(each, each.request.usage) for each in reversed(self._open[self._sender(request)].values())]
        known = [(turn, its) for turn, its in latest if its]
        if proven := next((turn for turn, its in known if _is_read_by(its, usage)), None):
            self._confirmed.add(proven.thread)
            return Link(proven)
        possible = [(turn, its) for turn, its in known if _could_continue(its, usage)]
        if not self._session(request):
            possible = [
                (turn, its)
                for turn, its in possible
                if self._is_conversation(turn, its, request) and arrival.time - turn.time <= ONE_HOUR
                if usage.total <= (1 + _LARGEST_GROWTH) * its.total + (its.output or 0)
            ]
        if not possible:
            return Link()
        is_alone = bool(self._session(request)) and len(known) == 1
        return Link(max(possible, key=lambda each: each[1].total)[0], is_guessed=not is_alone)

    def remember(self, turn: Turn) -> None:
        conversations = self._open[self._sender(turn.request)]
        conversations.pop(turn.thread, None)
        conversations[turn.thread] = turn
        if len(conversations) > _OPEN_CONVERSATIONS:
            del conversations[next(iter(conversations))]
