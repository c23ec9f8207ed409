"""A request as one backend's cache sees it, and the size of each of its prefixes."""

from collections.abc import Iterator
from operator import is_not
from typing import ClassVar, Protocol, Self

from msgspec import Struct

from prefix_audit.cache.tree import HEAD, ROOT, Node, fork
from prefix_audit.fingerprints.types import STRETCH_HASH_BYTES, Piece, ToolList
from prefix_audit.jsonio import common_length

Keys = tuple[tuple[str, bytes], ...]


class Breakpoint(Struct, frozen=True, gc=False):
    node: Node
    ttl_seconds: int


class ToolSet(Struct, eq=False):
    """What holds for some tools in any order."""

    kept: frozenset[Piece]
    dropped: frozenset[Piece]
    has_unique_names: bool
    # The kept ones in their canonical order and spelling, where a fix asks for that.
    stabilized: ToolList


class Head(Struct, eq=False):
    """Tools and system text in the backend's own order. Requests that agree on them share one."""

    node: Node
    tools: ToolList
    system: tuple[Piece, ...]
    breakpoints: tuple[Breakpoint, ...]
    # Where the stable part ends, if dynamic lines were moved behind it.
    stable_end: Node
    # With those that the backend leaves out.
    sent_tools: tuple[Piece, ...]
    # How many pieces of text come before the tools.
    before_tools: int
    tool_set: ToolSet

    def moved_tools(self, other: "Head") -> Iterator[bool] | None:
        """Whether the two have different tools at each place, if nothing but their order differs."""
        is_shuffle = self.tool_set is other.tool_set and self.tool_set.has_unique_names
        return map(is_not, self.tools, other.tools) if is_shuffle else None

    def tool_node(self, index: int) -> Node:
        return self.node.ancestor(self.before_tools + 1 + index)

    def text_nodes(self) -> list[Node]:
        end, first = self.node, self.before_tools
        return [*end.ancestor(first).below(ROOT), *end.below(end.ancestor(first + len(self.tools)))]


class Scale(Struct, frozen=True, gc=False):
    """Turns local counts into the provider's, once usage has anchored them."""

    fixed: float = 1.0
    dialogue: float = 1.0
    # Tokens before the first piece, and after the last.
    lead: int = 0
    trail: int = 0
    # What makes the size at the last breakpoint equal the recorded read plus write.
    correction: int = 0
    is_anchored: bool = False
    is_stored_size_exact: bool = False


class Comparable(Protocol):
    """What caches without breakpoints need of a prompt."""

    @property
    def partition(self) -> object: ...
    @property
    def total(self) -> int: ...
    @property
    def counted_total(self) -> int: ...
    @property
    def ttl_seconds(self) -> int | None: ...
    @property
    def is_exact(self) -> bool:
        """Whether its sizes are the engine's own, token for token."""

    @property
    def is_answered(self) -> bool:
        """Whether the engine goes on to feed its reply through the model."""

    @property
    def dropped_messages(self) -> int:
        """How many of the oldest the engine leaves out to fit its context."""

    def compare(self, stored: Self) -> tuple[int, int]:
        """How many tokens the two share, and the order in which they sort."""

    def user_starts(self, start: int) -> list[int]:
        """Where user turns and tool results begin, from a position on."""


class Prompt(Struct, eq=False, gc=False):
    # Requests share a cache only where this is equal: scope, destination and `partition_keys`.
    partition: bytes
    partition_keys: Keys
    head: Head
    # Parameters that, when changed, invalidate the messages and spare the head.
    message_keys: Keys
    tail: Node
    breakpoints: tuple[Breakpoint, ...]
    ttl_seconds: int | None
    scale: Scale = Scale()
    # The partition less the speed, which a cache with markers treats by a rule of its own.
    namespace: bytes = b""
    # The same for entries among the messages, which also hang on the head and `message_keys`.
    message_namespace: bytes = b""
    is_fast: bool = False
    dropped_messages: int = 0

    is_exact: ClassVar[bool] = False
    # Too few tokens hang on it to matter to a counted size.
    is_answered: ClassVar[bool] = False

    @property
    def end(self) -> Node:
        return self.head.node if self.tail is ROOT else self.tail

    @property
    def total(self) -> int:
        return self.size(self.end) + self.scale.trail

    @property
    def last_marker_ttl(self) -> int | None:
        return self.breakpoints[-1].ttl_seconds if self.breakpoints else None

    @property
    def counted_total(self) -> int:
        """Untouched by this request's own usage, which must not sway a prediction."""
        return self.head.node.tokens + self.tail.tokens

    def size(self, node: Node) -> int:
        scale = self.scale
        fixed = node.tokens - node.dialogue + (0 if node.message == HEAD else self.head.node.tokens)
        return scale.lead + round(fixed * scale.fixed + node.dialogue * scale.dialogue)

    def stored_size(self, node: Node) -> int:
        size, correction = self.size(node), self.scale.correction
        return max(0, size + correction) if correction and node is self.breakpoints[-1].node else size

    def position(self, node: Node) -> int:
        return node.depth + (0 if node.message == HEAD else self.head.node.depth)

    def shared_with(self, stored: "Prompt") -> tuple[Node, int]:
        """The last node of `stored` that this prompt repeats, and the order in which the two sort."""
        node, order = fork(self.head.node, stored.head.node)
        if order:
            return node, order
        if self.message_keys != stored.message_keys:
            return node, 1 if self.message_keys > stored.message_keys else -1
        in_tail, order = fork(self.tail, stored.tail)
        return node if in_tail is ROOT else in_tail, order

    def compare(self, stored: "Prompt") -> tuple[int, int]:
        node, order = self.shared_with(stored)
        if self.dropped_messages != stored.dropped_messages and node.message != HEAD:
            return stored.size(stored.head.node), order
        if node is stored.end:
            return stored.total, order
        size = 0 if node is ROOT else stored.size(node)
        mine, theirs = self._after(node), stored._after(node)
        is_comparable = self.message_keys == stored.message_keys or (theirs and theirs.message == HEAD)
        if mine and theirs and is_comparable and mine.piece.role == theirs.piece.role:
            # A cache of tokens also reuses the start of the piece that differs.
            same = common_length(mine.piece.stretches, theirs.piece.stretches) // STRETCH_HASH_BYTES
            share = same / (len(theirs.piece.stretches) // STRETCH_HASH_BYTES + 1)
            size += int((stored.size(theirs) - size) * share)
        return size, order

    def user_starts(self, start: int) -> list[int]:
        starts, reply = [], self.tail.reply
        while (size := self.size(self.head.node if reply is ROOT else reply)) >= start:
            starts.append(size)
            if reply is ROOT:
                break
            while reply.reply is reply and reply is not ROOT:
                reply = reply.parent
            reply = reply.reply
        return starts[::-1]

    def _after(self, shared: Node) -> Node | None:
        """This prompt's node after the one at the shared node's position."""
        is_in_head = shared.message == HEAD and shared.depth < self.head.node.depth
        path, depth = (
            (self.head.node, shared.depth)
            if is_in_head
            else (self.tail, 0 if shared.message == HEAD else shared.depth)
        )
        return path.ancestor(depth + 1) if path.depth > depth else None
