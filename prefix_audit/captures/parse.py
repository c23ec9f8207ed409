"""Open an input and parse its records, within the stated limits."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from prefix_audit.captures import framing
from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.exchange import Skipped, Source, UnreadableError
from prefix_audit.captures.formats import FORMATS
from prefix_audit.captures.inputs import STDIN, Input
from prefix_audit.errors import AuditError, BadRecordError

DAMAGED = "damaged, or not compressed as its name says, so the rest is unread"
MISSING = "the file is gone, or is a link to one that is"
# A compression bomb is one endless record, or an endless run of useless ones.
_MOST_USELESS_RECORDS, _MOST_USELESS_BYTES = 100_000, 512 * 2**20
_MOST_VALUES = 5_000_000
_BUFFER_BYTES = 2**20
_LINE_SPLITTERS = [each.split_line for each in FORMATS.values() if each.split_line]


def open_raw(source: Input) -> IO[bytes]:
    if source.content is not None:
        return io.BufferedReader(io.BytesIO(source.content))
    if source.path == STDIN:
        return sys.stdin.buffer if sys.stdin else io.BufferedReader(io.BytesIO())
    try:
        return Path(source.path).open("rb", buffering=_BUFFER_BYTES)
    except OSError as error:
        raise AuditError(f"cannot read {source.label}: {error.strerror}") from None


class Records:
    """Iterates over each record's place and value, with Skipped for one that cannot be parsed."""

    def __init__(self, source: Input, decoder: Decoder, only_lines: Set[int] | None = None) -> None:
        self._source, self._decoder, self.only_lines = source, decoder, only_lines
        self.count = 0
        # Offered each line before it is parsed, and says whether it has dealt with it.
        self.take_line: Callable[[bytes, int], bool] | None = None
        self._useless_records = self._useless_bytes = 0
        self._is_repeat = False

    def was_useful(self) -> None:
        if not self._is_repeat:
            self._useless_records = self._useless_bytes = 0

    def __iter__(self) -> Iterator[tuple[Source, Any]]:
        previous = b""
        for record in self._frames():
            self.count += 1
            if isinstance(record, str):
                place = Source(self._source.label, self.count)
                yield place, Skipped(place, record)
                continue
            self._is_repeat, previous = record == previous, record
            # A repeated or a huge line is held against the limits first.
            is_plain = not self._is_repeat and len(record) <= 2 * _MOST_VALUES
            if is_plain and self.take_line and self.take_line(record, self.count):
                self._useless_records = self._useless_bytes = 0
            elif not is_plain or not self.only_lines or self.count == 1 or self.count in self.only_lines:
                place = Source(self._source.label, self.count)
                self._check_limits(record, place)
                # Files joined with `cat` have a byte-order mark where each one began.
                record = record.removeprefix(codecs.BOM_UTF8)
                if not record or record.isspace():
                    continue
                if isinstance(value := self._parse(record, place), Skipped):
                    yield from self._parts(record, value)
                else:
                    yield place, value

    def _parts(self, line: bytes, skipped: Skipped) -> Iterator[tuple[Source, Any]]:
        """A line that is not JSON may still hold records."""
        parts = next((parts for split in _LINE_SPLITTERS if (parts := split(line)) != [line]), None)
        place = skipped.source
        yield from ((place, self._parse(part, place)) for part in parts) if parts else [(place, skipped)]

    def _check_limits(self, record: bytes, place: Source) -> None:
        if len(record) > framing.MAX_RECORD_BYTES:
            raise UnreadableError(place, framing.TOO_LARGE)
        self._useless_records += 1
        self._useless_bytes += len(record)
        if self._useless_records > _MOST_USELESS_RECORDS or self._useless_bytes > _MOST_USELESS_BYTES:
            limit = f"{_MOST_USELESS_RECORDS:,} lines or {_MOST_USELESS_BYTES // 2**20} MiB"
            raise UnreadableError(place, f"past the limit of {limit} in a row with no new request in them")
        # Parsed, each value takes some fifty times its bytes.
        if len(record) > 2 * _MOST_VALUES and record.count(b",") > _MOST_VALUES:
            raise UnreadableError(place, f"a record has more than the limit of {_MOST_VALUES:,} commas")

    def _parse(self, record: bytes, place: Source) -> Any:
        self._decoder.take_invalid_unicode()
        try:
            return self._decoder.loads(record)
        except BadRecordError as error:
            return Skipped(place, str(error))

    def _frames(self) -> Iterator[bytes | str]:
        """The last item is the reason, if the rest of the input cannot be read."""
        source = self._source
        if not source.was_typed and not Path(source.path).exists():
            yield MISSING
            return
        with ExitStack() as stack:
            raw = stack.enter_context(open_raw(source))
            try:
                if source.span:
                    yield from framing.span_lines(raw, *source.span)
                else:
                    from xopen import xopen

                    yield from framing.records(stack.enter_context(xopen(raw, "rb", threads=0)))
            except framing.LimitError:
                raise UnreadableError(Source(source.label, self.count + 1), framing.TOO_LARGE) from None
            except BadRecordError as error:
                yield str(error)
            except EOFError:
                yield framing.CUT_OFF
            except MemoryError:
                raise
            except Exception:  # Each decompressor has error classes of its own.
                yield DAMAGED
