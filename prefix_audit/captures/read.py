"""Read one input into exchanges, and the records that had to be skipped."""

from collections.abc import Generator, Iterator, Set
from pathlib import Path

from msgspec import Struct

from prefix_audit.captures import framing
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.captures.formats import READERS
from prefix_audit.captures.formats.base import UNRECOGNISED, Context, Fields
from prefix_audit.captures.formats.raw_bodies import RawBodies
from prefix_audit.captures.formats.transcript import Transcript
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.parse import DAMAGED, Records
from prefix_audit.jsonio import Json
from prefix_audit.privacy.names import Namer

_CAPTURE_SUFFIXES = {".jsonl", ".ndjson", ".har"}
# Rows that say what they are, and are no requests: a transcript's bookkeeping, or this tool's own output.
_OTHER_ROW = "a row of another kind, with no request in it"
_TELLING_FIELDS = ("type", "key_id", "keyId")


class Ignored(Struct):
    """A file in a folder that is not a capture."""


Item = Exchange | Skipped | Ignored


def _shows_a_capture(skipped: Skipped, suffixes: set[str]) -> bool:
    """Whether a bad record is evidence that a file found in a folder is a capture, and a broken one."""
    if skipped.reason == _OTHER_ROW:
        return False
    if suffixes & _CAPTURE_SUFFIXES:
        return True
    is_unreadable = skipped.reason in (framing.CUT_OFF, DAMAGED) or "save it as UTF-8" in skipped.reason
    return (
        skipped.reason != UNRECOGNISED
        if ".json" in suffixes
        else is_unreadable and bool(suffixes - {".txt", ".md"})
    )


class CaptureReader:
    def __init__(self, namer: Namer, fields: Fields, decoder: Decoder | None = None) -> None:
        self._namer, self._fields = namer, fields
        self._decoder = decoder or Decoder()
        self.lines_read = 0

    def read(self, source: Input, only_lines: Set[int] | None = None) -> Iterator[Item]:
        """`only_lines` is a hint: other lines are left unparsed where the format allows."""
        if source.is_raw_bodies:
            yield from RawBodies(Path(source.path), self._namer, self._decoder).read()
            return
        items = self._read_file(source, only_lines)
        if source.was_typed or source.span:
            yield from items
            return
        # A folder also holds settings, notes and tool output.
        held, suffixes = [], set(Path(source.path).suffixes)
        for item in items:
            held.append(item)
            if not isinstance(item, Skipped) or _shows_a_capture(item, suffixes):
                yield from held
                yield from items
                return
            if len(held) > 1000:
                break
        if held:
            yield Ignored()

    def _read_file(self, source: Input, only_lines: Set[int] | None) -> Iterator[Exchange | Skipped]:
        records, transcript = Records(source, self._decoder, only_lines), Transcript()
        # Such rows are expected in a transcript, which may show itself only later.
        other_rows: list[Skipped] = []
        is_empty = True
        for place, value in records:
            is_empty = False
            try:
                if not isinstance(value, dict):
                    yield value if isinstance(value, Skipped) else Skipped(place, UNRECOGNISED)
                elif not transcript.is_own_row(value) and (yield from self._read_record(value, place)):
                    records.was_useful()
                elif any(field in value for field in _TELLING_FIELDS):
                    # A transcript's rows depend on those before them.
                    records.only_lines = None
                    transcript.add(value, place)
                    if transcript.is_recognised:
                        records.was_useful()
                    else:
                        other_rows.append(Skipped(place, _OTHER_ROW))
                else:
                    yield Skipped(place, UNRECOGNISED)
            except framing.UNUSABLE as error:
                yield Skipped(place, framing.reason_for(error))
        self.lines_read = records.count
        if is_empty and source.was_typed and not source.span:
            yield Skipped(Source(source.label, 1), "the file is empty")
        yield from transcript.exchanges() if transcript.is_recognised else other_rows

    def _read_record(self, record: Json, place: Source) -> Generator[Exchange, None, bool]:
        context = Context(place, self._decoder, self._fields)
        for reader in READERS:
            if (exchanges := reader(record, context)) is not None:
                for exchange in exchanges:
                    exchange.invalid_unicode_at = self._decoder.take_invalid_unicode()
                    yield exchange
                return True
        return False
