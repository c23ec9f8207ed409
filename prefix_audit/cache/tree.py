"""Prefixes as a tree. A request points at a node, and each node carries the sums of its path."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from prefix_audit.fingerprints.types import STRETCH_HASH_BYTES, Form, Piece
from prefix_audit.jsonio import common_length, digest
from prefix_audit.prefix.segments import HISTORY

# The message index of tools and system text.
HEAD = -1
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
    # A skew-binary skip pointer: any ancestor is reached in logarithmic time.
    jump: "Node"
    # The whole tree's order among pieces that differ.
    ranks: dict[bytes, int]

    def ancestor(self, depth: int) -> "Node":
        node = self
        while node.depth > depth:
            node = node.jump if node.jump.depth >= depth else node.parent
        return node

    def below(self, ancestor: "Node") -> list["Node"]:
        """The path from just below an ancestor's depth down to this node."""
        nodes, node = [], self
        while node.depth > ancestor.depth:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


ROOT = Node()
ROOT.parent = ROOT.jump = ROOT.reply = ROOT
ROOT.message, ROOT.depth, ROOT.digest, ROOT.tokens, ROOT.dialogue = HEAD, 0, b"", 0, 0


class Tree:
    def __init__(self) -> None:
        self._nodes: dict[tuple[Node, Piece, int], Node] = {}
        self._ranks: dict[bytes, int] = {}

    def child(self, parent: Node, piece: Piece, message: int = HEAD) -> Node:
        if node := self._nodes.get((parent, piece, message)):
            return node
        node = self._nodes[parent, piece, message] = Node()
        node.parent, node.piece, node.message, node.depth = parent, piece, message, parent.depth + 1
        node.digest = digest(parent.digest, piece.wire)
        node.tokens = parent.tokens + piece.tokens
        node.dialogue = parent.dialogue + piece.tokens if piece.kind == HISTORY else parent.dialogue
        node.reply = node if piece.role == "assistant" and piece.form != Form.SILENT else parent.reply
        node.ranks, jump = self._ranks, parent.jump
        node.jump = jump.jump if parent.depth - jump.depth == jump.depth - jump.jump.depth else parent
        return node

    def pieces(self) -> set[Piece]:
        return {piece for _, piece, _ in self._nodes}

    def chain(self, pieces: Iterable[Piece]) -> Iterator[Node]:
        node = ROOT
        for piece in pieces:
            node = self.child(node, piece)
            yield node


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
    while mine.parent.digest != theirs.parent.digest:
        if mine.jump.digest != theirs.jump.digest:
            mine, theirs = mine.jump, theirs.jump
        else:
            mine, theirs = mine.parent, theirs.parent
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
