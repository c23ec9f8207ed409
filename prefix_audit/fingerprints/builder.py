"""Fingerprint exchanges into a shard, paying only for what each request adds."""

from collections.abc import Sequence

from prefix_audit import dialects
from prefix_audit.captures.exchange import Exchange, Skipped
from prefix_audit.captures.framing import UNUSABLE, reason_for
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader, Item
from prefix_audit.dialects.base import Dialect
from prefix_audit.fingerprints.context import Describer
from prefix_audit.fingerprints.histories import Histories
from prefix_audit.fingerprints.identity import record_identity
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.parts import PartReader, marker_on
from prefix_audit.fingerprints.pieces import PieceMaker
from prefix_audit.fingerprints.settings import SettingsReader
from prefix_audit.fingerprints.triage import Triage
from prefix_audit.fingerprints.types import Fingerprint, Marker, Piece, Shard
from prefix_audit.jsonio import digest
from prefix_audit.tokens.counter import Counter, counter_for


class ShardBuilder:
    def __init__(self, options: ReadOptions) -> None:
        self._triage = Triage(options.is_strict)
        self._options, self._histories = options, Histories()
        self.shard = Shard(links=self._histories.links, tally=self._triage.tally)
        self._makers: dict[Counter, PieceMaker] = {}
        self._readers: dict[tuple[str, Counter], PartReader] = {}
        self._systems: dict[tuple[Piece, ...], tuple[Piece, ...]] = {}
        self._head_markers: dict[tuple[Marker, ...], tuple[Marker, ...]] = {}
        self._settings, self._describe = SettingsReader(), Describer(options).describe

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
            request_print = self._describe(exchange, exchange.model, "")
            if not request_print.ids:
                request_print.identity = record_identity(exchange, b"", request_print.session)
            return request_print
        dialect = dialects.detect(body, exchange.url)
        request, leading = dialect.parse_head(body)
        request.model = request.model or dialects.url_model(exchange.url) or exchange.model
        counter = counter_for(request.model, self._options.tokenizer)
        reader = self._readers.get((dialect.name, counter)) or self._reader(dialect, counter)
        opening = request.system[0].text[:300].partition("\n")[0] if request.system else ""
        result = self._describe(exchange, request.model, opening)
        result.has_body, result.dialect, result.counter = True, dialect.name, counter.name

        tools = reader.tools(body)
        system: tuple[Piece, ...] = ()
        markers = tools.markers
        for block in request.system:
            system += reader.maker.system(block)
            markers += marker_on(block, system[-1], block.place)
        history = self._histories.add(dialect.history(body), leading, reader, tools, result.usage is not None)
        result.tools, result.system = tools.pieces, self._systems.setdefault(system, system)
        result.head_markers = self._head_markers.setdefault(markers, markers)
        result.settings = self._settings.of(
            request, body, exchange.headers, counter, history.effort_at is not None
        )
        result.history, result.history_markers = history.link, history.markers
        if not result.ids and exchange.started is not None:
            content = digest(
                self._histories.digest(history.link), *[piece.wire for piece in tools.pieces + system]
            )
            result.identity = record_identity(exchange, content, (result.scope, result.session, result.agent))
        return result

    def _reader(self, dialect: Dialect, counter: Counter) -> PartReader:
        maker = self._makers.setdefault(counter, PieceMaker(self._options, counter))
        return self._readers.setdefault((dialect.name, counter), PartReader(dialect, maker))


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
