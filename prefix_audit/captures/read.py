"""Read one input into exchanges, and the records that had to be skipped."""

import io
import sys
from collections.abc import Generator, Iterator, Set
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from msgspec import Struct
from xopen import xopen

from prefix_audit.captures import framing
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Exchange, Skipped, Source, UnreadableError
from prefix_audit.captures.formats import READERS, raw_bodies, wrappers
from prefix_audit.captures.formats.base import Context, Fields
from prefix_audit.captures.formats.transcript import Transcript
from prefix_audit.captures.inputs import STDIN, Input, label_inside
from prefix_audit.dialects import is_request_body
from prefix_audit.errors import AuditError, BadRecordError
from prefix_audit.jsonio import Json, as_object
from prefix_audit.privacy.names import Namer

UNRECOGNISED = "no request in it (name its place with --body-field)"
# A compression bomb is one endless record, or an endless run of useless ones.
MAX_USELESS_RECORDS = 100_000
MAX_USELESS_BYTES = 512 * 2**20
_BUFFER_BYTES = 2**20
_CAPTURE_SUFFIXES = {".jsonl", ".ndjson", ".json", ".har"}


class Ignored(Struct):
    """A file in a folder that is not a capture."""


Item = Exchange | Skipped | Ignored


def open_raw(source: Input) -> IO[bytes]:
    if source.content is not None:
        return io.BufferedReader(io.BytesIO(source.content))
    if source.path == STDIN:
        return sys.stdin.buffer
    try:
        return Path(source.path).open("rb", buffering=_BUFFER_BYTES)
    except OSError as error:
        raise AuditError(f"cannot read {source.label}: {error.strerror}") from None


class CaptureReader:
    def __init__(self, namer: Namer, fields: Fields) -> None:
        self._namer, self._fields = namer, fields
        self._decoder = Decoder()
        self.lines_read = 0

    def read(self, source: Input, only_lines: Set[int] | None = None) -> Iterator[Item]:
        """`only_lines` is a hint: other lines are left unparsed where the format allows."""
        if source.is_raw_bodies:
            yield from self._read_raw_bodies(Path(source.path))
            return
        items = self._read_file(source, only_lines)
        if source.was_typed or source.span:
            yield from items
            return
        # A folder also holds settings, notes and tool output. Only a broken capture is worth a warning.
        held: list[Item] = []
        is_named_like_a_capture = bool(_CAPTURE_SUFFIXES.intersection(Path(source.path).suffixes))
        for item in items:
            held.append(item)
            if not isinstance(item, Skipped) or (is_named_like_a_capture and item.reason != UNRECOGNISED):
                yield from held
                yield from items
                return
            if len(held) > 50 and not is_named_like_a_capture:
                break
        if held:
            yield Ignored()

    def _records(self, source: Input) -> Iterator[tuple[Source, bytes | Skipped]]:
        number = 1
        with ExitStack() as stack:
            raw = stack.enter_context(open_raw(source))
            try:
                stream = raw if source.span else stack.enter_context(xopen(raw, "rb", threads=0))
                for record in (
                    framing.span_lines(raw, *source.span) if source.span else framing.records(stream)
                ):
                    yield Source(source.label, number), record
                    number += 1
                self.lines_read = number - 1
                return
            except framing.LimitError as error:
                raise UnreadableError(Source(source.label, number), str(error)) from None
            except BadRecordError as error:
                reason = str(error)
            except EOFError:
                reason = framing.CUT_OFF
            except MemoryError:
                raise
            except Exception:  # Each decompressor has error classes of its own.
                reason = "damaged, or not compressed as its name says, so the rest is unread"
        yield Source(source.label, number), Skipped(Source(source.label, number), reason)

    def _values(self, source: Input, only_lines: Set[int] | None = None) -> Iterator[tuple[Source, Any]]:
        """Each record parsed, or Skipped in its place."""
        useless_records = useless_bytes = 0
        previous = b""
        for place, record in self._records(source):
            if isinstance(record, Skipped):
                yield place, record
                continue
            value: Any = None
            if only_lines and place.line > 1 and place.line not in only_lines:
                continue
            if not record.isspace() and record:
                self._decoder.take_invalid_unicode()
                try:
                    value = self._decoder.loads(record)
                except BadRecordError as error:
                    value = Skipped(place, str(error))
                if place.line == 1 and isinstance(value, dict) and "type" in value:
                    # A transcript's rows depend on those before them.
                    only_lines = None
                yield place, value
            if isinstance(value, dict) and value and record != previous:
                useless_records = useless_bytes = 0
            useless_records, useless_bytes, previous = (
                useless_records + 1,
                useless_bytes + len(record),
                record,
            )
            if useless_records > MAX_USELESS_RECORDS or useless_bytes > MAX_USELESS_BYTES:
                raise UnreadableError(
                    place,
                    f"past the limit of {MAX_USELESS_RECORDS:,} lines or "
                    f"{MAX_USELESS_BYTES // 2**20} MiB in a row that are blank, repeated or not JSON objects",
                )

    def _read_file(self, source: Input, only_lines: Set[int] | None) -> Iterator[Item]:
        transcript = Transcript()
        # Some rows that open a transcript have nothing but a type to tell them by.
        undecided: list[Skipped] = []
        for place, value in self._values(source, only_lines):
            try:
                if isinstance(value, Skipped):
                    yield value
                elif not isinstance(value, dict):
                    yield Skipped(place, UNRECOGNISED)
                elif transcript.is_row(value) and "request" not in value:
                    transcript.add(value, place)
                elif not (yield from self._read_record(value, place)):
                    if "type" not in value or len(undecided) > 100:
                        yield Skipped(place, UNRECOGNISED)
                    elif not transcript.is_recognised:
                        undecided.append(Skipped(place, UNRECOGNISED))
            except framing.UNUSABLE as error:
                yield Skipped(place, framing.reason_for(error))
        yield from transcript.exchanges() if transcript.is_recognised else undecided

    def _read_record(self, record: Json, place: Source) -> Generator[Exchange, None, bool]:
        context = Context(place, self._decoder, self._fields)
        for reader in READERS:
            if (exchanges := reader(record, context)) is not None:
                for exchange in exchanges:
                    exchange.invalid_unicode_at = self._decoder.take_invalid_unicode()
                    yield exchange
                return True
        return False

    def _read_document(self, path: Path) -> tuple[Source, Any]:
        label = label_inside(path, self._namer)
        place = Source(label, 1)
        if not path.is_file():
            return place, Skipped(place, "the index names a file that is missing")
        return next(self._values(Input(str(path), label)), (place, Skipped(place, framing.CUT_OFF)))

    def _read_raw_bodies(self, folder: Path) -> Iterator[Item]:
        index, pairs = folder / raw_bodies.INDEX, []
        if index.is_file():
            for _, row in self._values(Input(str(index), label_inside(index, self._namer))):
                if isinstance(row, Skipped):
                    yield row
                else:
                    pairs.append(raw_bodies.pair_from_index(folder, as_object(row)))
            # The index lists successes, so any other request failed or is still waiting.
            for path in set(folder.glob(f"*{raw_bodies.REQUEST_SUFFIX}")) - {pair.request for pair in pairs}:
                yield Exchange(Source(label_inside(path, self._namer), 1), raw_bodies.NAME)
        else:
            pairs = raw_bodies.pairs_without_index(folder)
        for pair in pairs:
            response = self._read_document(pair.response)[1] if pair.response else None
            place, body = self._read_document(pair.request)
            if not is_request_body(body):
                yield body if isinstance(body, Skipped) else Skipped(place, UNRECOGNISED)
                continue
            record = pair.facts | {"response": as_object(response), "url": "/v1/messages"}
            exchange = wrappers.exchange_of(
                record, body, Context(place, self._decoder, Fields()), raw_bodies.NAME
            )
            exchange.invalid_unicode_at = self._decoder.take_invalid_unicode()
            yield exchange
