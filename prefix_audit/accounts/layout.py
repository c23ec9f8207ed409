"""Account a prompt's tokens to leaf segments, so that they sum exactly to its total."""

from collections.abc import Iterable
from functools import cache, cached_property, reduce
from typing import NamedTuple

from msgspec import Struct

from prefix_audit.cache.prompt import Head, Prompt, ToolSet
from prefix_audit.cache.tree import Run, RunFold
from prefix_audit.fingerprints.types import Form, Piece
from prefix_audit.jsonio import digest
from prefix_audit.prefix import segments as kinds

KEY_TYPES = ("system", "tools", "mcp", "project_context")
_TOOLS, _OPENING, _APPENDED = range(3)
_RANKS = {kind: rank for rank, kind in enumerate(kinds.KINDS)}
# Tokens and a digest, by kind, label and zone.
_Parts = dict[tuple[str, str, int], tuple[int, bytes]]


class Leaf(NamedTuple):
    kind: str
    label: str
    tokens: int
    digest: bytes

    @property
    def id(self) -> str:
        return kinds.segment_id(self.kind, self.label)


class _Context(Struct, eq=False, dict=True):
    """Everything on a path but the conversation itself. Paths that add none share one."""

    parts: _Parts
    # The opening ends at the first reply, unless that reply was kept through a compaction.
    is_opening: bool = True
    awaits_context: bool = False

    @cached_property
    def closed(self) -> "_Context":
        return _Context(self.parts, is_opening=False)


def _add(parts: _Parts, key: tuple[str, str, int], tokens: int, value: bytes) -> None:
    before, earlier = parts.get(key, (0, b""))
    parts[key] = before + tokens, digest(earlier, value)


def _tool_parts(tools: Iterable[Piece]) -> _Parts:
    """The digests are summed, so that the order of tools does not count."""
    sums: dict[tuple[str, str, int], tuple[int, int]] = {}
    for tool in tools:
        tokens, value = sums.get(key := (tool.kind, tool.label, _TOOLS), (0, 0))
        sums[key] = tokens + tool.tokens, (value + int.from_bytes(tool.canonical)) % 2**128
    return {key: (tokens, value.to_bytes(16)) for key, (tokens, value) in sums.items()}


def _extend(context: _Context, piece: Piece) -> _Context:
    if piece.kind == kinds.HISTORY:
        if context.is_opening and piece.form == Form.SUMMARY:
            return _Context(context.parts, awaits_context=True)
        ends_opening = context.is_opening and piece.role == "assistant" and not context.awaits_context
        return context.closed if ends_opening else context
    parts = dict(context.parts)
    zone = _OPENING if context.is_opening else _APPENDED
    if piece.kind == kinds.ATTRIBUTION:
        _add(parts, (piece.kind, "", _APPENDED), piece.tokens, piece.content)
    else:
        _add(parts, (piece.kind, piece.label, zone), 0 if piece.is_dynamic else piece.tokens, piece.canonical)
        if piece.is_dynamic:
            _add(parts, (kinds.DYNAMIC, "", _APPENDED), piece.tokens, piece.content)
    return _Context(parts, context.is_opening, context.awaits_context and piece.kind == kinds.REMINDERS)


def _leaves(parts: Iterable[tuple[tuple[str, str, int], tuple[int, bytes]]]) -> dict[str, Leaf]:
    leaves: dict[str, Leaf] = {}
    for (kind, label, _), (tokens, value) in parts:
        name = kinds.segment_id(kind, label)
        if earlier := leaves.get(name):
            tokens, value = earlier.tokens + tokens, digest(earlier.digest, value)
        leaves[name] = Leaf(kind, label, tokens, value)
    return leaves


class Layout(Struct, eq=False):
    """The leaves other than the conversation, in local counts."""

    leaves: tuple[Leaf, ...]
    # Without what was appended later: this is what the key covers and what churn is measured on.
    opening: dict[str, Leaf]
    opening_text: dict[str, Leaf]

    def key_digest(self, type: str) -> bytes:
        return digest(
            *sorted(leaf.digest for leaf in self.opening.values() if kinds.KINDS[leaf.kind].type == type)
        )


class Accounts(Struct, frozen=True, gc=False):
    layout: Layout
    fixed: tuple[Leaf, ...]
    history: int
    live: int
    overhead: int
    # Without the conversation and the overhead. Many requests share them.
    fixed_buckets: dict[str, int]

    @property
    def buckets(self) -> dict[str, int]:
        task_state = self.fixed_buckets["task_state"] + self.history
        return self.fixed_buckets | {
            "task_state": task_state,
            "live_window": self.live,
            "overhead": self.overhead,
        }


def _layout(head: _Context, tail: _Context) -> Layout:
    parts = sorted([*head.parts.items(), *tail.parts.items()], key=lambda part: part[0][2])
    opening = _leaves(part for part in parts if part[0][2] != _APPENDED)
    text = _leaves(part for part in parts if part[0][2] == _OPENING)
    return Layout(tuple(sorted(_leaves(parts).values(), key=lambda leaf: _RANKS[leaf.kind])), opening, text)


def _scaled(layout: Layout, scale: float) -> tuple[tuple[Leaf, ...], dict[str, int], int]:
    leaves = tuple(
        [Leaf(kind, label, int(size * scale), value) for kind, label, size, value in layout.leaves]
    )
    buckets = dict.fromkeys((*kinds.BUCKETS, *kinds.SUB_BUCKETS.values()), 0)
    for leaf in leaves:
        buckets[kinds.bucket_of(leaf.kind)] += leaf.tokens
        if leaf.kind in kinds.SUB_BUCKETS:
            buckets[kinds.SUB_BUCKETS[leaf.kind]] += leaf.tokens
    return leaves, buckets, sum(leaf.tokens for leaf in leaves)


class Accountant:
    def __init__(self) -> None:
        self._empty, self._extend, self._joined = _Context({}), cache(_extend), cache(self._join)
        # Servers are listed in the order that they first came in, however they are shuffled later.
        self._tool_parts: dict[ToolSet, _Parts] = {}
        self._heads, self._histories = cache(self._head), RunFold(self._empty, self._advance)
        self._layout, self._scaled = cache(_layout), cache(_scaled)

    def _advance(self, context: _Context, run: Run) -> _Context:
        for piece in run.pieces:
            if context.is_opening or piece.kind != kinds.HISTORY:
                context = self._extend(context, piece)
        return context

    def _head(self, head: Head) -> _Context:
        if head.tool_set not in self._tool_parts:
            self._tool_parts[head.tool_set] = _tool_parts(head.tools)
        text = reduce(self._extend, [node.piece for node in head.text_nodes()], self._empty)
        return self._joined(head.tool_set, text)

    def _join(self, tools: ToolSet, text: _Context) -> _Context:
        return _Context(self._tool_parts[tools] | text.parts)

    def layout(self, prompt: Prompt) -> Layout:
        return self._layout(self._heads(prompt.head), self._histories[prompt.tail])

    def accounts(self, prompt: Prompt) -> Accounts:
        layout, tail, scale = self.layout(prompt), prompt.tail, prompt.scale
        fixed, buckets, fixed_total = self._scaled(layout, scale.fixed)
        history, live = (
            int(tail.reply.dialogue * scale.dialogue),
            int((tail.dialogue - tail.reply.dialogue) * scale.dialogue),
        )
        # Rounding is always down, and what it leaves joins the overhead.
        overhead = prompt.total - fixed_total - history - live
        return Accounts(layout, fixed, history, live, overhead, buckets)


def all_leaves(accounts: Accounts, prompt: Prompt) -> list[Leaf]:
    tail = prompt.tail
    latest: list[Piece] = [node.piece for node in tail.below(tail.reply) if node.piece.kind == kinds.HISTORY]
    dialogue = (
        Leaf(kinds.HISTORY, "", accounts.history, tail.reply.digest),
        Leaf(kinds.LIVE, "", accounts.live, digest(*(piece.canonical for piece in latest))),
        Leaf(kinds.OVERHEAD, "", accounts.overhead, b""),
    )
    return [*accounts.fixed, *(leaf for leaf in dialogue if leaf.tokens)]
