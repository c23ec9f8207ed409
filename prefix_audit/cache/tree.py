"""Prefixes as a tree. A request points at a node, and each node carries the sums of its path.

Where the start of a prompt keeps changing, every request has a long path of its own, and few of its nodes
are ever looked at. So a long new branch is packed in arrays, and its nodes are made when they are asked for.
"""

from array import array
from bisect import bisect_left, insort
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

from msgspec import Struct

from prefix_audit.fingerprints.types import STRETCH_HASH_BYTES, Form, Piece
from prefix_audit.jsonio import common_length, digest, digests
from prefix_audit.prefix.segments import HISTORY

# The message index of tools and system text.
HEAD = -1
# A new branch of more pieces than this is packed.
_MOST_LOOSE_NODES = 48
_DIGEST_BYTES = 16
T = TypeVar("T")


class Node:
    __slots__ = (
        "depth",
        "dialogue",
        "digest",
        "jump",
        "message",
        "parent",
        "piece",
        "ranks",
        "reply",
        "tokens",
    )
    parent: "Node"
    piece: Piece
    message: int
    depth: int
    digest: bytes
    tokens: int
    # The tokens of prompts, replies and tool results, as against tools, system text and context.
    dialogue: int
    # The last piece that the assistant wrote, or the root.
    reply: "Node"
    # A skew-binary skip pointer, or the top of its pack: any ancestor is reached in logarithmic time.
    jump: "Node"
    # The whole tree's order among pieces that differ.
    ranks: dict[bytes, int]

    def ancestor(self, depth: int) -> "Node":
        node = self
        while node.depth > depth:
            if node.jump.depth >= depth:
                node = node.jump
            elif type(node) is _PackedNode:
                return node.pack.node(node.at + depth - node.depth)
            else:
                node = node.parent
        return node

    def below(self, ancestor: "Node") -> list["Node"]:
        """The path from just below an ancestor's depth down to this node."""
        nodes, node = [], self
        while node.depth > ancestor.depth:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def run_below(self, ancestor: "Node") -> "Run":
        """The same path as `below`, without making a node for each piece."""
        pieces: list[Piece] = []
        messages: list[int] = []
        node = self
        while node.depth > ancestor.depth:
            if type(node) is _PackedNode:
                pack = node.pack
                part = slice(max(0, ancestor.depth - pack.start.depth), node.at + 1)
                pieces += pack.pieces[part][::-1]
                messages += pack.messages[part][::-1]
                node = pack.start
            else:
                pieces.append(node.piece)
                messages.append(node.message)
                node = node.parent
        pieces.reverse()
        messages.reverse()
        return Run(ancestor, self, pieces, messages)


class Run(Struct, gc=False):
    """The pieces on the path from just below `start` down to `end`, and the message that each is in."""

    start: Node
    end: Node
    pieces: list[Piece]
    messages: list[int]

    def node(self, index: int) -> Node:
        return self.end.ancestor(self.start.depth + 1 + index)


def _is_reply(piece: Piece) -> bool:
    return piece.role == "assistant" and piece.form != Form.SILENT


class _Pack:
    """A branch that hangs from `start`."""

    def __init__(
        self, start: Node, pieces: list[Piece], messages: list[int], ranks: dict[bytes, int]
    ) -> None:
        self.start, self.pieces, self.messages, self._ranks = start, pieces, messages, ranks
        self._digests = b"".join(digests(start.digest, [piece.wire for piece in pieces]))
        self._tokens = array("q", list(accumulate([piece.tokens for piece in pieces])))
        said = [piece.tokens if piece.kind == HISTORY else 0 for piece in pieces]
        self._dialogue = array("q", list(accumulate(said))) if any(said) else None
        self._made = {-1: start}

    def node(self, at: int) -> Node:
        if known := self._made.get(at):
            return known
        start = self.start
        node = self._made[at] = _PackedNode()
        node.pack, node.at, node.depth = self, at, start.depth + 1 + at
        node.piece, node.message, node.ranks = self.pieces[at], self.messages[at], self._ranks
        node.jump = self.node(0) if at else start
        node.digest = self._digests[at * _DIGEST_BYTES : (at + 1) * _DIGEST_BYTES]
        node.tokens = start.tokens + self._tokens[at]
        node.dialogue = start.dialogue + self._dialogue[at] if self._dialogue else start.dialogue
        return node


class _PackedNode(Node):
    __slots__ = ("at", "pack")
    pack: _Pack
    at: int

    @property
    def parent(self) -> Node:  # type: ignore[override]
        return self.pack.node(self.at - 1)

    @property
    def reply(self) -> Node:  # type: ignore[override]
        pack = self.pack
        for at in range(self.at, -1, -1) if self.message != HEAD else ():
            if _is_reply(pack.pieces[at]):
                return pack.node(at)
        return pack.start.reply

    def follow(self, pieces: list[Piece], messages: list[int]) -> Node:
        """As far down its own branch as that has these pieces."""
        pack, ahead = self.pack, slice(self.at + 1, self.at + 1 + len(pieces))
        own_pieces, own_messages = pack.pieces[ahead], pack.messages[ahead]
        same = len(pieces) if own_pieces == pieces else common_length(own_pieces, pieces)
        if own_messages[:same] != messages[:same]:
            same = common_length(own_messages, messages)
        return pack.node(self.at + same)


ROOT = Node()
ROOT.parent = ROOT.jump = ROOT.reply = ROOT
ROOT.message, ROOT.depth, ROOT.digest, ROOT.tokens, ROOT.dialogue = HEAD, 0, b"", 0, 0


class Tree:
    def __init__(self) -> None:
        self._nodes: dict[tuple[Node, Piece, int], Node] = {}
        self._ranks: dict[bytes, int] = {}
        self._packs: list[_Pack] = []

    def child(self, parent: Node, piece: Piece, message: int = HEAD) -> Node:
        if node := self._nodes.get((parent, piece, message)):
            return node
        if type(parent) is _PackedNode and (packed := parent.follow([piece], [message])) is not parent:
            return packed
        node = self._nodes[parent, piece, message] = Node()
        node.parent, node.piece, node.message, node.depth = parent, piece, message, parent.depth + 1
        node.digest = digest(parent.digest, piece.wire)
        node.tokens = parent.tokens + piece.tokens
        node.dialogue = parent.dialogue + piece.tokens if piece.kind == HISTORY else parent.dialogue
        node.reply = node if _is_reply(piece) else parent.reply
        node.ranks, jump = self._ranks, parent.jump
        node.jump = jump.jump if parent.depth - jump.depth == jump.depth - jump.jump.depth else parent
        return node

    def extend(self, node: Node, pieces: list[Piece], messages: list[int]) -> Node:
        """The same as `child` for each piece in turn."""
        first, size = node.depth, len(pieces)
        while (done := node.depth - first) < size:
            if type(node) is _PackedNode and (end := node.follow(pieces[done:], messages[done:])) is not node:
                node = end
            elif size - done <= _MOST_LOOSE_NODES:
                node = self.child(node, pieces[done], messages[done])
            elif known := self._nodes.get((node, pieces[done], messages[done])):
                node = known
            else:
                self._packs.append(pack := _Pack(node, pieces[done:], messages[done:], self._ranks))
                self._nodes[node, pieces[done], messages[done]] = pack.node(0)
                return pack.node(len(pack.pieces) - 1)
        return node

    def pieces(self) -> set[Piece]:
        return {piece for _, piece, _ in self._nodes}.union(*(pack.pieces for pack in self._packs))


def _order(one: Piece, other: Piece, ranks: dict[bytes, int]) -> int:
    """Pieces that begin alike sort together.

    Where two part, the first to be met sorts first. By the value of a hash, results would vary with the
    key of a redacted file.
    """
    end = (common_length(one.stretches, other.stretches) // STRETCH_HASH_BYTES + 1) * STRETCH_HASH_BYTES
    mine, theirs = (
        (True, ranks.setdefault(each.stretches[:end], len(ranks)))
        if len(each.stretches) >= end
        else (False, ranks.setdefault(each.wire, len(ranks)))
        for each in (one, other)
    )
    return 1 if mine > theirs else -1


def fork(one: Node, other: Node) -> tuple[Node, int]:
    """The last node of `other` whose path `one` shares, and the order in which the two paths sort."""
    depth = min(one.depth, other.depth)
    mine, theirs = one.ancestor(depth), other.ancestor(depth)
    if mine.digest == theirs.digest:
        return theirs, one.depth - other.depth
    shared = 0
    while mine.depth > shared + 1:
        # Climb until the paths meet, and then halve the gap.
        depth = max(mine.jump.depth, theirs.jump.depth)
        depth = depth if depth > shared else (shared + mine.depth) // 2
        above_mine, above_theirs = mine.ancestor(depth), theirs.ancestor(depth)
        if above_mine.digest == above_theirs.digest:
            shared = depth
        else:
            mine, theirs = above_mine, above_theirs
    return theirs.parent, _order(mine.piece, theirs.piece, mine.ranks)


class Fold(dict[Node, T]):
    """A value for each path, derived from its parent's and computed once."""

    def __init__(self, at_root: T, step: Callable[[T, Node], T]) -> None:
        self[ROOT], self._step = at_root, step

    def __missing__(self, node: Node) -> T:
        pending = []
        while node not in self:
            pending.append(node)
            node = node.parent
        value = self[node]
        for node in reversed(pending):
            value = self[node] = self._step(value, node)
        return value


class RunFold(dict[Node, T]):
    """A Fold that takes many pieces in a step, and keeps a value only for the nodes that were asked for."""

    _LONGEST_LAST_RUN = 24

    def __init__(self, at_root: T, advance: Callable[[T, Run], T]) -> None:
        self[ROOT], self._advance = at_root, advance
        # Where in each pack it has a value, in order.
        self._known: dict[_Pack, list[int]] = {}

    def __missing__(self, node: Node) -> T:
        start = node
        while start not in self:
            if type(start) is _PackedNode:
                known = self._known.setdefault(start.pack, [-1])
                start = start.pack.node(known[bisect_left(known, start.at) - 1])
            else:
                start = start.parent
        value = self[start]
        while start is not node:
            # Stops on the way make it cheap to ask next for the nodes just above this one.
            gap = node.depth - start.depth
            end = node if gap <= self._LONGEST_LAST_RUN else node.ancestor(node.depth - gap // 8)
            value = self[end] = self._advance(value, end.run_below(start))
            if type(end) is _PackedNode:
                insort(self._known.setdefault(end.pack, [-1]), end.at)
            start = end
        return value
