"""Find the request that each one continues.

Content decides, since subagents share their parent's session id and forks get a new one. Ids and
times only choose between equal candidates and bridge what content cannot.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from prefix_audit.cache.tree import Fold, Tree, fork
from prefix_audit.captures.evidence import Event
from prefix_audit.jsonio import digest
from prefix_audit.privacy.names import Namer
from prefix_audit.threads import conversation_key
from prefix_audit.threads.agents import MAIN, SIDE_CALL, agent_kind, describe_agent
from prefix_audit.threads.continuations import rebuild_continuation
from prefix_audit.threads.turn import Turn

_CANDIDATES = 8


class Linker:
    """Takes turns in time order."""

    def __init__(self, tree: Tree, namer: Namer) -> None:
        self._tree, self._namer = tree, namer
        self._keys = Fold(conversation_key.ConversationKey(), conversation_key.extend)
        self._index: dict[object, tuple[Turn, ...]] = {}
        self._continued: set[Turn] = set()
        self._starts_seen: Counter[bytes] = Counter()

    def _find(self, turn: Turn, *key: object) -> tuple[Turn, ...]:
        return self._index.get((turn.request.scope, *key), ())

    def _file(self, turn: Turn, *key: object) -> None:
        key = (turn.request.scope, *key)
        self._index[key] = (*self._index.get(key, ())[1 - _CANDIDATES :], turn)

    def add(self, turn: Turn) -> None:
        request = turn.request
        named = next(iter(self._find(turn, "reply", request.parent_id)), None) if request.parent_id else None
        if named and request.is_continuation and named.is_whole:
            rebuild_continuation(turn, named, self._tree)
        turn.follows_compaction = Event.COMPACTION in request.events
        turn.previous = turn.compared = named or (self._predecessor(turn) if turn.is_whole else None)
        if turn.previous:
            turn.thread = turn.previous.thread
            turn.previous.continued_at = min(turn.previous.continued_at, turn.time)
        else:
            self._start_thread(turn)
        if not request.has_failed:
            self._register(turn)

    def _candidates(self, turn: Turn) -> Iterator[Iterable[Turn]]:
        """From the latest turn of the history back to the first, the surest evidence first."""
        session, later = turn.request.session, self._keys[turn.history.tail]
        if later.asks_for_summary:
            yield self._find(turn, "whole", later.whole)
        while later.before_reply:
            earlier = self._keys[later.before_reply]
            yield [
                *self._find(turn, "whole", earlier.whole, session),
                *self._find(turn, "whole", earlier.whole),
            ]
            # What follows was edited, but a reply that the conversation still holds gives it away.
            yield self._related(turn, self._find(turn, "answered", later.call))
            if earlier.before_reply:
                yield self._related(turn, self._find(turn, "to_reply", earlier.to_reply))
                yield self._related(turn, self._find(turn, "call", earlier.call))
                around = earlier.first_turn, earlier.replies, earlier.after_reply
                similar = (
                    *self._find(turn, "from_reply", earlier.from_reply),
                    *self._find(turn, "around_reply", *around),
                )
                yield [
                    each
                    for each in self._related(turn, similar)
                    if agent_kind(each.request) == agent_kind(turn.request)
                ]
            later = earlier

    @staticmethod
    def _related(turn: Turn, candidates: Iterable[Turn]) -> list[Turn]:
        session = turn.request.session
        return [
            each
            for each in candidates
            if not (session and each.request.session) or each.request.session == session
        ]

    def _predecessor(self, turn: Turn) -> Turn | None:
        request, own = turn.request, self._keys[turn.history.tail]

        def likelihood(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            return (
                earlier.session == request.session,
                earlier.agent == request.agent,
                own.call in earlier.reply_calls,
                earlier.tools is request.tools,
                fork(turn.history.tail, candidate.history.tail)[0] is candidate.history.tail,
                not self._keys[candidate.history.tail].asks_for_summary,
                candidate not in self._continued,
            )

        is_fresh_summary = own.summary and not self._find(turn, "summary", own.summary)
        for candidates in () if is_fresh_summary else self._candidates(turn):
            if found := list(candidates):
                best = found[0] if len(found) == 1 else max(reversed(found), key=likelihood)
                turn.is_bare_summary_call = (
                    own.asks_for_summary and self._keys[best.history.tail].whole == own.whole
                )
                return best
        in_session = list(
            self._find(turn, "session", request.session, request.agent, agent_kind(turn.request))
        )
        if own.summary:
            calls = [
                each
                for each in self._related(turn, self._find(turn, "summary call"))
                if each not in self._continued
            ]
            calls = [each for each in calls if each.request.agent == request.agent]
            self._continued.update(calls[-1:])
            compacted = calls[-1].previous if calls else in_session[-1] if in_session else None
            turn.follows_compaction = compacted is not None
            return compacted
        if not own.before_reply:
            return None
        # The same turn sent again, or one whose history was rewritten beyond recognition.
        twins = self._related(turn, self._find(turn, "whole", own.whole))
        # Older clients' parallel subagents share a session and have no id of their own.
        may_have_siblings = (
            agent_kind(turn.request)[0] != MAIN and request.client_version and not request.agent
        )
        is_one_thread = len({each.thread for each in in_session}) == 1 and not may_have_siblings
        return twins[-1] if twins else in_session[-1] if is_one_thread else None

    def _start_thread(self, turn: Turn) -> None:
        request, own = turn.request, self._keys[turn.history.tail]
        identity = digest((request.session or "").encode(), request.agent, own.whole or request.reply_id)
        turn.thread = self._namer.hmac(identity + b"%d" % self._starts_seen[identity])
        self._starts_seen[identity] += not request.has_failed
        if not turn.is_whole:
            return
        kind, (_, _, tools, system) = agent_kind(turn.request), describe_agent(request.tools, request.system)

        def closeness(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            _, _, its_tools, its_system = describe_agent(earlier.tools, earlier.system)
            shared = fork(turn.history.tail, candidate.history.tail)[0].depth
            return (
                earlier.model == request.model,
                its_tools == tools,
                its_system == system,
                shared,
                candidate.time,
            )

        # An equal prompt shows the same job even when its tools or its model changed.
        job = kind if kind[0] == SIDE_CALL else request.is_subagent
        keys = [("start", kind), ("start", kind, tools, system), ("start", job, own.whole)]
        alike = [each for key in keys[1:] for each in self._find(turn, *key)[-1:]]
        turn.compared = max(reversed([*alike, *self._find(turn, *keys[0])]), key=closeness, default=None)
        if turn.compared:
            turn.has_other_prompt = self._keys[turn.compared.history.tail].whole != own.whole
        for key in () if request.has_failed else keys:
            self._file(turn, *key)

    def _register(self, turn: Turn) -> None:
        request = turn.request
        if request.reply_id:
            self._file(turn, "reply", request.reply_id)
        if not turn.is_whole:
            return
        own = self._keys[turn.history.tail]
        if own.asks_for_summary:
            # Nothing continues a summary call: the conversation goes on from the turn before it.
            self._file(turn, "summary call")
            if turn.is_bare_summary_call:
                return
        elif turn.previous:
            self._continued.add(turn.previous)
        self._file(turn, "whole", own.whole)
        if request.session:
            self._file(turn, "whole", own.whole, request.session)
            self._file(turn, "session", request.session, request.agent, agent_kind(turn.request))
        if own.summary:
            self._file(turn, "summary", own.summary)
        if own.before_reply:
            self._file(turn, "to_reply", own.to_reply)
            self._file(turn, "from_reply", own.from_reply)
            self._file(turn, "around_reply", own.first_turn, own.replies, own.after_reply)
        if own.call:
            self._file(turn, "call", own.call)
        for call in request.reply_calls[:1]:
            self._file(turn, "answered", call)
