"""Open an input and parse its records, within the stated limits."""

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
            # A repeated or a huge line is held against the limits first.
            if (
                self.take_line
                and isinstance(record, bytes)
                and len(record) <= 2 * _MOST_VALUES
                and record != previous
                and self.take_line(record, self.count)
            ):
                previous, self._useless_records, self._useless_bytes = record, 0, 0
                continue
            place = Source(self._source.label, self.count)
            if isinstance(record, str):
                yield place, Skipped(place, record)
            elif not self.only_lines or self.count == 1 or self.count in self.only_lines:
                self._check_limits(record, place)
                self._is_repeat, previous = record == previous, record
                if record and not record.isspace():
                    yield from self._values(record, place)

    def _values(self, record: bytes, place: Source) -> Iterator[tuple[Source, Any]]:
        value = self._parse(record, place)
        if isinstance(value, Skipped):
            for split_line in _LINE_SPLITTERS:
                if (parts := split_line(record)) != [record]:
                    yield from ((place, self._parse(part, place)) for part in parts)
                    return
        yield place, value

    def _check_limits(self, record: bytes, place: Source) -> None:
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
            except framing.LimitError as error:
                raise UnreadableError(Source(source.label, self.count + 1), str(error)) from None
            except BadRecordError as error:
                yield str(error)
            except EOFError:
                yield framing.CUT_OFF
            except MemoryError:
                raise
            except Exception:  # Each decompressor has error classes of its own.
                yield DAMAGED
