"""Read one input into exchanges, and the records that had to be skipped."""

from collections.abc import Iterator, Set
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from prefix_audit.captures import framing
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.captures.formats import FORMATS
from prefix_audit.captures.formats.base import (
    UNRECOGNISED,
    Context,
    Fields,
    Format,
    Found,
    LineReader,
    Reader,
)
from prefix_audit.captures.inputs import Input, label_inside
from prefix_audit.captures.lookalikes import looks_like_a_log
from prefix_audit.captures.parse import DAMAGED, MISSING, Records
from prefix_audit.jsonio import Json
from prefix_audit.privacy.names import Namer

_CAPTURE_SUFFIXES = {".jsonl", ".ndjson", ".har", ".parquet"}
# Rows that say what they are, and are no requests: a client's bookkeeping, or this tool's own output.
_OTHER_ROW = "a row of another kind, with no request in it"
_TELLING_FIELDS = ("type", "key_id", "keyId")
_MOST_HELD_ROWS = 1000


class Ignored(Struct):
    """A file in a folder that is not a capture."""


Item = Exchange | Skipped | Ignored


def _shows_a_capture(skipped: Skipped, suffixes: set[str]) -> bool:
    """Whether a bad record is evidence that a file found in a folder is a capture, and a broken one."""
    if skipped.reason == _OTHER_ROW:
        return False
    if suffixes & _CAPTURE_SUFFIXES:
        return True
    if skipped.reason == MISSING:
        return bool(suffixes & {".json", ".log"})
    is_unreadable = skipped.reason in (framing.CUT_OFF, DAMAGED) or "save it as UTF-8" in skipped.reason
    return (
        skipped.reason != UNRECOGNISED
        if ".json" in suffixes
        else is_unreadable and bool(suffixes - {".txt", ".md"})
    )


def _passed_over(first: Skipped) -> Skipped:
    reason = UNRECOGNISED if first.reason == _OTHER_ROW else first.reason
    return Skipped(first.source, f"the file looks like a log of requests, and none of it was read: {reason}")


def _with_blind_spots(found: Found, format: Format, decoder: Decoder) -> Iterator[Exchange | Skipped]:
    for item in found:
        if isinstance(item, Exchange):
            if format.blind_spots:
                own = item.blind_spots
                item.blind_spots = own | format.blind_spots if own else format.blind_spots
            item.invalid_unicode_at = item.invalid_unicode_at or decoder.take_invalid_unicode()
        yield item


class _FileReader:
    """Offers each record of one file to the formats, in their order."""

    def __init__(self, source: Input, records: Records, decoder: Decoder, fields: Fields) -> None:
        self._source, self._records, self._decoder, self._fields = source, records, decoder, fields
        self._readers: dict[str, Reader] = {}
        self._is_stateful = False
        # Rows that nothing took. They may belong to a stateful format that shows itself only later.
        self._held: list[tuple[Json, Context]] = []

    def read(self) -> Iterator[Exchange | Skipped]:
        place = None
        for place, value in self._records:
            if not isinstance(value, dict):
                yield value if isinstance(value, Skipped) else Skipped(place, UNRECOGNISED)
                continue
            try:
                yield from self._offer(value, Context(place, self._decoder, self._fields, self._source.path))
            except framing.UNUSABLE as error:
                yield Skipped(place, framing.reason_for(error))
        if place is None and self._source.was_typed and not self._source.span:
            yield Skipped(Source(self._source.label, 1), "the file is empty")
        yield from (self._untaken(*row) for row in self._held)
        self._decoder.take_invalid_unicode()
        for name, reader in self._readers.items():
            yield from _with_blind_spots(reader.finish(), FORMATS[name], self._decoder)

    def _offer(self, record: Json, context: Context) -> Iterator[Exchange | Skipped]:
        for name, format in FORMATS.items():
            if name not in self._readers:
                if not format.recognise(record):
                    continue
                yield from self._open(format)
            if (found := self._readers[name].feed(record, context)) is not None:
                yield from _with_blind_spots(found, format, self._decoder)
                self._records.was_useful()
                return
        if not any(field in record for field in _TELLING_FIELDS):
            yield self._untaken(record, context)
        elif self._is_stateful:
            # Clients add new kinds of bookkeeping rows with every release.
            self._records.was_useful()
        else:
            self._held.append((record, context))
            # The lines that `only_lines` leaves out may turn out to be needed.
            self._records.only_lines = None
            if len(self._held) > _MOST_HELD_ROWS:
                yield self._untaken(*self._held.pop(0))

    def _open(self, format: Format) -> Iterator[Exchange | Skipped]:
        reader = self._readers[format.name] = format.reader()
        if format.is_stateful:
            self._is_stateful, self._records.only_lines = True, None
            held, self._held = self._held, []
            for record, context in held:
                yield from _with_blind_spots(reader.feed(record, context) or (), format, self._decoder)
        if isinstance(reader, LineReader):
            self._records.take_line = reader.feed_line

    @staticmethod
    def _untaken(record: Json, context: Context) -> Skipped:
        is_other = any(field in record for field in _TELLING_FIELDS)
        return Skipped(context.source, _OTHER_ROW if is_other else UNRECOGNISED)


class CaptureReader:
    def __init__(self, namer: Namer, fields: Fields, decoder: Decoder | None = None) -> None:
        self._namer, self._fields = namer, fields
        self._decoder = decoder or Decoder()
        self.lines_read = 0

    def read(self, source: Input, only_lines: Set[int] | None = None) -> Iterator[Item]:
        """`only_lines` is a hint: other lines are left unparsed where the format allows."""
        if (format := FORMATS.get(source.folder_format)) and format.folder:
            found = format.folder.read(Path(source.path), self._member_records, self._decoder)
            yield from _with_blind_spots(found, format, self._decoder)
            return
        items = self._read_file(source, only_lines)
        if source.was_typed or source.span:
            yield from items
            return
        # A folder also holds settings, notes and tool output.
        held: list[Skipped] = []
        suffixes = set(Path(source.path).suffixes)
        for item in items:
            if not isinstance(item, Skipped) or _shows_a_capture(item, suffixes):
                yield from chain(held, [item], items)
                return
            held.append(item)
            if len(held) > _MOST_HELD_ROWS:
                break
        if held:
            yield _passed_over(held[0]) if looks_like_a_log(Path(source.path)) else Ignored()

    def _read_file(self, source: Input, only_lines: Set[int] | None) -> Iterator[Exchange | Skipped]:
        records = Records(source, self._decoder, only_lines)
        yield from _FileReader(source, records, self._decoder, self._fields).read()
        self.lines_read = records.count

    def _member_records(self, path: Path) -> Iterator[tuple[Source, Any]]:
        """Never empty: a file with no record gives Skipped."""
        label = label_inside(path, self._namer)
        place = Source(label, 1)
        if not path.is_file():
            yield place, Skipped(place, "the index names a file that is missing")
            return
        records, is_empty = Records(Input(str(path), label), self._decoder), True
        for record in records:
            is_empty = False
            if not isinstance(record[1], Skipped):
                records.was_useful()
            yield record
        if is_empty:
            yield place, Skipped(place, framing.CUT_OFF)
