"""Find the request that each one continues.

Content decides, since subagents share their parent's session id and forks get a new one. Ids and
times only choose between equal candidates and bridge what content cannot.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from prefix_audit.analysis import story
from prefix_audit.analysis.continuations import rebuild_continuation
from prefix_audit.analysis.turn import Turn
from prefix_audit.cache.tree import Fold, Tree, fork
from prefix_audit.fingerprints.types import Piece
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import ATTRIBUTION, BUILTIN
from prefix_audit.privacy.names import Namer

_CANDIDATES = 8
_DELEGATING_TOOLS = ("Agent", "Task")


class _Head(NamedTuple):
    role: str
    # The first words of the system prompt, which tell one agent from another.
    opening: bytes
    # What the tools and the system text come to when stabilized.
    tools: bytes
    system: bytes


def _describe_head(tools: tuple[Piece, ...], system: tuple[Piece, ...]) -> _Head:
    text = [piece for piece in system if piece.kind != ATTRIBUTION]
    is_claude_code = len(text) < len(system) or any(piece.kind == BUILTIN for piece in text)
    role = "agent" if tools else "side call" if is_claude_code else "chat"
    opening = next((piece.trait for piece in text if piece.trait), b"")
    if is_claude_code and any(tool.tool in _DELEGATING_TOOLS for tool in tools):
        role, opening = "main", b""
    stable_tools = digest(*sorted(tool.canonical for tool in tools))
    return _Head(role, opening, stable_tools, digest(*(piece.canonical for piece in text)))


class Threader:
    """Takes turns in time order."""

    def __init__(self, tree: Tree, namer: Namer) -> None:
        self._tree, self._namer = tree, namer
        self._stories = Fold(story.Story(), story.extend)
        self._describe_head = cache(_describe_head)
        self._index: dict[object, tuple[Turn, ...]] = {}
        self._continued: set[Turn] = set()
        self._starts_seen: Counter[bytes] = Counter()

    def _kind(self, turn: Turn) -> tuple[object, ...]:
        request = turn.request
        role, opening, _, _ = self._describe_head(request.tools, request.system)
        # Claude Code gives each side job its own model, so another model is another job.
        is_side_job = role == "side call" or (role == "agent" and bool(request.client_version))
        return role, request.is_subagent, request.model if is_side_job else "", opening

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
        turn.follows_compaction = request.follows_compaction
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
        session, later = turn.request.session, self._stories[turn.history.tail]
        if later.asks_for_summary:
            yield self._find(turn, "whole", later.whole)
        while later.before_reply:
            earlier = self._stories[later.before_reply]
            yield [
                *self._find(turn, "whole", earlier.whole, session),
                *self._find(turn, "whole", earlier.whole),
            ]
            # What follows was edited, but a reply that the conversation still holds gives it away.
            yield self._related(turn, self._find(turn, "answered", later.call))
            if earlier.before_reply:
                yield self._related(turn, self._find(turn, "to_reply", earlier.to_reply))
                yield self._related(turn, self._find(turn, "call", earlier.call))
                similar = self._related(turn, self._find(turn, "from_reply", earlier.from_reply))
                yield [each for each in similar if self._kind(each) == self._kind(turn)]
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
        request, told = turn.request, self._stories[turn.history.tail]

        def likelihood(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            return (
                earlier.session == request.session,
                earlier.agent == request.agent,
                told.call in earlier.reply_calls,
                earlier.tools is request.tools,
                fork(turn.history.tail, candidate.history.tail)[0] is candidate.history.tail,
                not self._stories[candidate.history.tail].asks_for_summary,
                candidate not in self._continued,
            )

        is_fresh_summary = told.summary and not self._find(turn, "summary", told.summary)
        for candidates in () if is_fresh_summary else self._candidates(turn):
            if found := list(candidates):
                best = found[0] if len(found) == 1 else max(reversed(found), key=likelihood)
                turn.is_bare_summary_call = (
                    told.asks_for_summary and self._stories[best.history.tail].whole == told.whole
                )
                return best
        in_session = list(self._find(turn, "session", request.session, request.agent, self._kind(turn)))
        if told.summary:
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
        if not told.before_reply:
            return None
        # The same turn sent again, or one whose history was rewritten beyond recognition.
        twins = self._related(turn, self._find(turn, "whole", told.whole))
        is_one_thread = len({each.thread for each in in_session}) == 1 and self._kind(turn)[0] == "main"
        return twins[-1] if twins else in_session[-1] if is_one_thread else None

    def _start_thread(self, turn: Turn) -> None:
        request, told = turn.request, self._stories[turn.history.tail]
        identity = digest((request.session or "").encode(), request.agent, told.whole or request.reply_id)
        turn.thread = self._namer.hmac(identity + b"%d" % self._starts_seen[identity])
        self._starts_seen[identity] += not request.has_failed
        if not turn.is_whole:
            return
        kind, (_, _, tools, system) = self._kind(turn), self._describe_head(request.tools, request.system)

        def closeness(candidate: Turn) -> tuple[object, ...]:
            earlier = candidate.request
            _, _, its_tools, its_system = self._describe_head(earlier.tools, earlier.system)
            shared = fork(turn.history.tail, candidate.history.tail)[0].depth
            return (
                earlier.model == request.model,
                its_tools == tools,
                its_system == system,
                shared,
                candidate.time,
            )

        keys = [("start", kind), ("start", kind, tools, system), ("start", kind[:-1], told.whole)]
        alike = [each for key in keys[1:] for each in self._find(turn, *key)[-1:]]
        turn.compared = max(reversed([*alike, *self._find(turn, *keys[0])]), key=closeness, default=None)
        if turn.compared:
            turn.has_other_prompt = self._stories[turn.compared.history.tail].whole != told.whole
        for key in () if request.has_failed else keys:
            self._file(turn, *key)

    def _register(self, turn: Turn) -> None:
        request = turn.request
        if request.reply_id:
            self._file(turn, "reply", request.reply_id)
        if not turn.is_whole:
            return
        told = self._stories[turn.history.tail]
        if told.asks_for_summary:
            # Nothing continues a summary call: the conversation goes on from the turn before it.
            self._file(turn, "summary call")
            if turn.is_bare_summary_call:
                return
        elif turn.previous:
            self._continued.add(turn.previous)
        self._file(turn, "whole", told.whole)
        if request.session:
            self._file(turn, "whole", told.whole, request.session)
            self._file(turn, "session", request.session, request.agent, self._kind(turn))
        if told.summary:
            self._file(turn, "summary", told.summary)
        if told.before_reply:
            self._file(turn, "to_reply", told.to_reply)
            self._file(turn, "from_reply", told.from_reply)
        if told.call:
            self._file(turn, "call", told.call)
        for call in request.reply_calls[:1]:
            self._file(turn, "answered", call)
