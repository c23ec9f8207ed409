"""Fingerprint each distinct tool list and message once, wherever it stands in a request."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.dialects.base import Dialect, objects
from prefix_audit.fingerprints.pieces import PieceMaker
from prefix_audit.fingerprints.types import Marker, Piece, ToolList
from prefix_audit.jsonio import Json, SharedItem, SharedList, digest, digest_of
from prefix_audit.prefix.ir import Block, can_carry_marker, marker_ttl


class _Tool(Struct, gc=False):
    context: object
    piece: Piece
    # Kept only where it has a marker or is deferred.
    block: Block | None


class Tools(Struct):
    context: object
    pieces: ToolList
    deferred: dict[str, Piece]
    markers: tuple[Marker, ...]
    # A result that loads a deferred tool stands for that tool's definition, so messages depend on these.
    messages_context: object


class KnownMessage(Struct, gc=False):
    """A message, wherever it stands."""

    context: object
    pieces: tuple[Piece, ...]
    # Each is `at` an index of `pieces`, and has the path below the message.
    markers: tuple[Marker, ...]
    sets_effort: bool


def marker_on(block: Block, at: Piece | int, path: str) -> tuple[Marker, ...]:
    return (Marker(at, marker_ttl(block.marker), path, can_carry_marker(block)),) if block.marker else ()


class PartReader:
    """What one dialect and one counter make of tools and messages."""

    def __init__(self, dialect: Dialect, maker: PieceMaker) -> None:
        self.dialect, self.maker = dialect, maker
        self._tools: dict[bytes, Tools] = {}
        self._members: dict[frozenset[Piece], frozenset[Piece]] = {}
        # Marks the notes that this reader left. They must not refer to it: the cycle collector is off.
        self._context = object()
        self._messages_contexts: dict[bytes, object] = {}
        self._messages: defaultdict[object, dict[bytes, KnownMessage]] = defaultdict(dict)

    def tools(self, body: Json) -> Tools:
        raw, dialect = self.dialect.raw_tools(body), self.dialect
        notes = raw.notes if isinstance(raw, SharedList) else []
        if notes and len(notes) == len(raw) and notes[-1] and notes[-1].context is self._context:
            tools: Tools = notes[-1]
        elif dialect.parse_tool and isinstance(raw, SharedList):
            tools = self._joined(self._listed_tools(raw, dialect.parse_tool))
        elif (key := digest_of(orjson.dumps(raw))) in self._tools:
            tools = self._tools[key]
        else:
            tools = self._tools[key] = self._joined(list(map(self._tool, dialect.tools(body), count())))
        if isinstance(raw, SharedList):
            notes[:] = [*[None] * (len(raw) - 1), tools]
        return tools

    def _listed_tools(self, items: list[Any], parse: Callable[[Json, str], Block]) -> list[_Tool]:
        tools: list[Any] = [item.note if type(item) is SharedItem else None for item in items]
        mine = self._context
        for index in [index for index, tool in enumerate(tools) if not tool or tool.context is not mine]:
            (item,) = objects([items[index]], "tools")
            tools[index] = self._tool(parse(item, f"tools[{index}]"), index)
            if type(item) is SharedItem:
                item.note = tools[index]
        return tools

    def _tool(self, block: Block, index: int) -> _Tool:
        piece = self.maker.tool(block, index)
        return _Tool(self._context, piece, block if block.marker or piece.is_deferred else None)

    def _joined(self, tools: list[_Tool]) -> Tools:
        pieces = ToolList.of([tool.piece for tool in tools])
        if len(pieces.members) < len(pieces):
            # Only its place tells a tool from its double.
            pieces = pieces.with_places()
        pieces.members = self._members.setdefault(pieces.members, pieces.members)
        special = [(at, pieces[at], tool.block) for at, tool in enumerate(tools) if tool.block]
        deferred = [(block.name, piece) for _, piece, block in special if piece.is_deferred]
        markers = [
            marker_on(block, piece, piece.place_at(at)) for at, piece, block in special if block.marker
        ]
        chain = digest(*sorted([piece.wire for _, piece in deferred]))
        context = self._messages_contexts.setdefault(chain, object())
        return Tools(self._context, pieces, dict(deferred), sum(markers, ()), context)

    def messages(self, items: list[Any], tools: Tools, is_anchored: bool) -> list[KnownMessage]:
        context, messages = tools.messages_context, []
        known = self._messages[context]
        for item in items:
            message = item.note if type(item) is SharedItem else None
            if not message or message.context is not context:
                if not (message := known.get(key := digest_of(orjson.dumps(item)))):
                    message = known[key] = self._message(item, tools, is_anchored)
                if type(item) is SharedItem:
                    item.note = message
            messages.append(message)
        return messages

    def _message(self, item: Any, tools: Tools, is_anchored: bool) -> KnownMessage:
        message = self.dialect.message(item)
        pieces: tuple[Piece, ...] = ()
        markers: tuple[Marker, ...] = ()
        for at, its in enumerate(self.maker.message(message, tools.deferred, is_anchored=is_anchored)):
            pieces += its
            if message.blocks and (block := message.blocks[at]).marker:
                markers += marker_on(block, len(pieces) - 1, block.place)
        return KnownMessage(tools.messages_context, pieces, markers, "output_config" in item)
