"""Find the request that a whole one continues, by what its history repeats.

Content decides, since subagents share their parent's session id and forks get a new one. Ids and
times only choose between equal candidates and bridge what content cannot.
"""

from collections.abc import Iterable, Iterator, Sequence

from prefix_audit.cache.tree import RunFold, fork
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.arrival import Arrival
from prefix_audit.threads import conversation_key
from prefix_audit.threads.agents import MAIN, SIDE_CALL, agent_kind, setup_of
from prefix_audit.threads.index import MOST_CANDIDATES, Link, TurnIndex
from prefix_audit.threads.turn import Turn


def _related(request: Fingerprint, candidates: Iterable[Turn]) -> list[Turn]:
    session = request.session
    return [
        each
        for each in candidates
        if not (session and each.request.session) or each.request.session == session
    ]


class ContentLinker:
    def __init__(self) -> None:
        self.keys = RunFold(conversation_key.ConversationKey(), conversation_key.advance)
        self._index, self._by_traces = TurnIndex(), TurnIndex()
        # Healthy traffic never needs its traces, so they are filed only when they are asked for.
        self._untraced: list[Turn] = []
        self._continued: set[Turn] = set()

    def _candidates(self, arrival: Arrival) -> Iterator[Sequence[Turn]]:
        """From the latest turn of the history back to the first, the surest evidence first."""
        request, find, later = arrival.request, self._traced, self.keys[arrival.history.tail]
        if later.asks_for_summary:
            yield self._index.find(request, "whole", later.whole)
        while later.before_reply:
            earlier = self.keys[later.before_reply]
            same = self._index.find(request, "whole", earlier.whole)
            is_crowded = len(same) == MOST_CANDIDATES
            yield (*find(request, "whole", earlier.whole, request.session), *same) if is_crowded else same
            # What follows was edited, but a reply that the conversation still holds gives it away.
            yield _related(request, find(request, "answered", later.call))
            yield _related(request, find(request, "less last block", earlier.whole))
            if earlier.before_reply:
                yield _related(request, find(request, "to_reply", earlier.to_reply))
                yield _related(request, find(request, "call", earlier.call))
                around = earlier.first_turn, earlier.replies, earlier.after_reply
                similar = (
                    *find(request, "from_reply", earlier.from_reply),
                    *find(request, "around_reply", *around),
                )
                yield [
                    each
                    for each in _related(request, similar)
                    if agent_kind(each.request) == agent_kind(request)
                ]
            later = earlier

    def link(self, arrival: Arrival) -> Link:
        request, tail = arrival.request, arrival.history.tail
        own = self.keys[tail]

        def likelihood(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            return (
                earlier.session == request.session,
                earlier.agent == request.agent,
                own.call in earlier.reply_calls,
                earlier.tools is request.tools,
                fork(tail, candidate.history.tail)[0] is candidate.history.tail,
                not self.keys[candidate.history.tail].asks_for_summary,
                candidate not in self._continued,
            )

        is_fresh_summary = own.summary and not self._index.find(request, "summary", own.summary)
        for candidates in () if is_fresh_summary else self._candidates(arrival):
            if candidates:
                best = candidates[0] if len(candidates) == 1 else max(reversed(candidates), key=likelihood)
                is_bare = own.asks_for_summary and self.keys[best.history.tail].whole == own.whole
                return Link(best, is_bare_summary_call=is_bare)
        if not (own.summary or own.before_reply):
            return Link()
        in_session = self._traced(request, "session", request.session, request.agent, agent_kind(request))
        if own.summary:
            compacted = self._compacted(request, in_session)
            return Link(compacted, follows_compaction=compacted is not None)
        # The same turn sent again, or one whose history was rewritten beyond recognition.
        twins = _related(request, self._index.find(request, "whole", own.whole))
        # Older clients' parallel subagents share a session and have no id of their own.
        may_have_siblings = agent_kind(request)[0] != MAIN and request.client_version and not request.agent
        is_one_thread = len({each.thread for each in in_session}) == 1 and not may_have_siblings
        return Link(twins[-1] if twins else in_session[-1] if is_one_thread else None)

    def _compacted(self, request: Fingerprint, in_session: tuple[Turn, ...]) -> Turn | None:
        """The last turn before the summary that this request opens with."""
        calls = [
            each
            for each in _related(request, self._index.find(request, "summary call"))
            if each not in self._continued and each.request.agent == request.agent
        ]
        self._continued.update(calls[-1:])
        return calls[-1].previous if calls else in_session[-1] if in_session else None

    def _start_keys(self, request: Fingerprint, prompt: bytes) -> list[tuple[object, ...]]:
        kind, (tools, system) = agent_kind(request), setup_of(request)
        # An equal prompt shows the same job even when its tools or its model changed.
        job = kind if kind[0] == SIDE_CALL else request.is_subagent
        return [("start", kind), ("start", kind, tools, system), ("start", job, prompt)]

    def closest_start(self, arrival: Arrival) -> Turn | None:
        """The earlier conversation that a new one had most to read from."""
        request, tail = arrival.request, arrival.history.tail
        tools, system = setup_of(request)

        def closeness(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            its_tools, its_system = setup_of(earlier)
            shared = fork(tail, candidate.history.tail)[0].depth
            return (
                earlier.model == request.model,
                its_tools == tools,
                its_system == system,
                shared,
                candidate.time,
            )

        of_kind, *closer = self._start_keys(request, self.keys[tail].whole)
        alike = [each for key in closer for each in self._index.find(request, *key)[-1:]]
        return max(reversed([*alike, *self._index.find(request, *of_kind)]), key=closeness, default=None)

    def remember(self, turn: Turn) -> None:
        request, own, file = turn.request, self.keys[turn.history.tail], self._index.file
        for key in () if turn.previous else self._start_keys(request, own.whole):
            file(turn, *key)
        if own.asks_for_summary:
            # Nothing continues a summary call: the conversation goes on from the turn before it.
            file(turn, "summary call")
            if turn.is_bare_summary_call:
                return
        elif turn.previous:
            self._continued.add(turn.previous)
        file(turn, "whole", own.whole)
        if own.summary:
            file(turn, "summary", own.summary)
        self._untraced.append(turn)

    def _traced(self, request: Fingerprint, *key: object) -> tuple[Turn, ...]:
        for turn in self._untraced:
            self._file_traces(turn)
        self._untraced.clear()
        return self._by_traces.find(request, *key)

    def _file_traces(self, turn: Turn) -> None:
        """What a later request may still know it by, once their histories differ."""
        request, own, file = turn.request, self.keys[turn.history.tail], self._by_traces.file
        if request.session:
            file(turn, "whole", own.whole, request.session)
            file(turn, "session", request.session, request.agent, agent_kind(request))
        if own.less_last_block:
            file(turn, "less last block", own.less_last_block)
        if own.before_reply:
            file(turn, "to_reply", own.to_reply)
            file(turn, "from_reply", own.from_reply)
            file(turn, "around_reply", own.first_turn, own.replies, own.after_reply)
        if own.call:
            file(turn, "call", own.call)
        for call in request.reply_calls[:1]:
            file(turn, "answered", call)
