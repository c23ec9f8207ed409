"""Fingerprint exchanges into a shard, paying only for what each request adds."""

from collections.abc import Sequence

import orjson
from msgspec import Struct

from prefix_audit import dialects
from prefix_audit.captures.exchange import Exchange, Skipped
from prefix_audit.captures.framing import UNUSABLE, reason_for
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader, Item
from prefix_audit.dialects.base import Dialect
from prefix_audit.fingerprints.context import describe
from prefix_audit.fingerprints.identity import record_identity
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.pieces import PieceMaker
from prefix_audit.fingerprints.settings import SettingsReader
from prefix_audit.fingerprints.triage import Triage
from prefix_audit.fingerprints.types import NO_LINK, Fingerprint, Marker, Piece, Shard
from prefix_audit.jsonio import Json, SharedList, digest
from prefix_audit.prefix.ir import Block, can_carry_marker, marker_ttl
from prefix_audit.tokens.counter import Counter, counter_for


class _Tools(Struct):
    context: object
    pieces: tuple[Piece, ...]
    deferred: dict[str, Piece]
    markers: tuple[Marker, ...]
    chain: bytes
    deferred_chain: bytes


class _History(Struct):
    """The state after one message."""

    context: object
    link: int = NO_LINK
    markers: tuple[Marker, ...] = ()
    chain: bytes = b""


def _marker(block: Block, at: Piece | int, path: str) -> tuple[Marker, ...]:
    return (Marker(at, marker_ttl(block.marker), path, can_carry_marker(block)),) if block.marker else ()


class ShardBuilder:
    def __init__(self, options: ReadOptions) -> None:
        self._triage = Triage(options.is_strict)
        self.shard, self._options = Shard(tally=self._triage.tally), options
        self._makers: dict[Counter, PieceMaker] = {}
        self._tools: dict[tuple[object, bytes], _Tools] = {}
        self._links: dict[tuple[int, Piece, int], int] = {}
        self._systems: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
        self._settings = SettingsReader()

    def begin_input(self) -> None:
        self.shard.requests.append([])
        self.shard.tally.files += 1

    def add(self, item: Item) -> None:
        if not self._triage.is_request(item):
            return
        assert isinstance(item, Exchange)
        try:
            self.shard.requests[-1].append(self.fingerprint(item))
            self.shard.tally.formats[item.format] += 1
        except UNUSABLE as error:
            self._triage.skip(Skipped(item.source, reason_for(error)))

    def fingerprint(self, exchange: Exchange) -> Fingerprint:
        body = exchange.body
        if body is None:
            request_print = describe(exchange, exchange.model, "", self._options)
            if not request_print.ids:
                request_print.identity = record_identity(exchange, b"", request_print.session)
            return request_print
        dialect = dialects.detect(body, exchange.url)
        request, leading = dialect.parse_head(body)
        request.model = request.model or dialects.url_model(exchange.url) or exchange.model
        counter = counter_for(request.model, self._options.tokenizer)
        maker = self._makers.get(counter) or self._makers.setdefault(
            counter, PieceMaker(self._options, counter)
        )
        opening = request.system[0].text[:300].partition("\n")[0] if request.system else ""
        result = describe(exchange, request.model, opening, self._options)
        result.has_body, result.dialect, result.counter = True, dialect.name, counter.name

        tools = self._fingerprint_tools(body, dialect, maker)
        system: tuple[Piece, ...] = ()
        result.tools, result.head_markers = tools.pieces, tools.markers
        for block in request.system:
            system += maker.system(block)
            result.head_markers += _marker(block, system[-1], block.place)
        history = self._fingerprint_history(body, dialect, leading, maker, tools, result.usage is not None)
        result.system = self._systems.setdefault(system, system)
        result.settings = self._settings.of(request, body, exchange.headers, counter)
        result.history, result.history_markers = history.link, history.markers
        if not result.ids:
            content = digest(history.chain, tools.chain, *(piece.wire for piece in system))
            result.identity = record_identity(exchange, content, (result.scope, result.session, result.agent))
        return result

    def _fingerprint_tools(self, body: Json, dialect: Dialect, maker: PieceMaker) -> _Tools:
        raw, context = dialect.raw_tools(body), (dialect.name, maker)
        notes = raw.notes if isinstance(raw, SharedList) else []
        if notes and len(notes) == len(raw) and notes[-1] and notes[-1].context == context:
            known: _Tools = notes[-1]
            return known
        key = context, digest(orjson.dumps(raw))
        if key not in self._tools:
            pairs = [(tool, maker.tool(tool)) for tool in dialect.tools(body)]
            self._tools[key] = _Tools(
                context,
                tuple(piece for _, piece in pairs),
                {tool.name: piece for tool, piece in pairs if piece.is_deferred},
                tuple(marker for tool, piece in pairs for marker in _marker(tool, piece, tool.place)),
                digest(*(piece.wire for _, piece in pairs)),
                digest(*sorted(piece.wire for _, piece in pairs if piece.is_deferred)),
            )
        if isinstance(raw, SharedList):
            notes[:] = [*[None] * (len(raw) - 1), self._tools[key]]
        return self._tools[key]

    def _fingerprint_history(
        self, body: Json, dialect: Dialect, leading: int, maker: PieceMaker, tools: _Tools, is_anchored: bool
    ) -> _History:
        # A result that loads a deferred tool stands for that tool's definition.
        items, context = dialect.history(body), (dialect.name, maker, tools.deferred_chain)
        notes = items.notes if isinstance(items, SharedList) else []
        if notes and not (isinstance(notes[-1], _History) and notes[-1].context == context):
            notes.clear()
        notes += [_History(context)] * (leading - len(notes))
        state: _History = notes[-1] if notes else _History(context)
        for index in range(len(notes), len(items)):
            message = dialect.message(items[index])
            link, markers, chain = state.link, state.markers, state.chain
            for at, pieces in enumerate(maker.message(message, tools.deferred, is_anchored=is_anchored)):
                for piece in pieces:
                    link, chain = self._link(link, piece, index), digest(chain, piece.wire)
                if message.blocks:
                    block = message.blocks[at]
                    markers += _marker(block, link, f"{dialect.history_key}[{index}]{block.place}")
            state = _History(context, link, markers, chain)
            notes.append(state)
        return state

    def _link(self, parent: int, piece: Piece, message: int) -> int:
        link = parent, piece, message
        number = self._links.setdefault(link, len(self._links))
        if number == len(self.shard.links):
            self.shard.links.append(link)
        return number


def fingerprint_inputs(inputs: Sequence[Input], options: ReadOptions) -> Shard:
    """The pure step that executors run: the same inputs and options always give the same shard."""
    builder, reader = ShardBuilder(options), CaptureReader(options.namer, options.fields)
    for source in inputs:
        builder.begin_input()
        for item in reader.read(source):
            builder.add(item)
    builder.shard.lines = reader.lines_read
    return builder.shard


def fingerprint_exchanges(exchanges: Sequence[Exchange], options: ReadOptions) -> Shard:
    builder = ShardBuilder(options)
    builder.begin_input()
    for exchange in exchanges:
        builder.add(exchange)
    return builder.shard
