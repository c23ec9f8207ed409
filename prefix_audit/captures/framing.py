"""Split a byte stream into JSON records: lines, the items of an array, whole documents or CSV rows."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

import orjson

from prefix_audit.errors import BadRecordError

MAX_RECORD_BYTES = 128 * 2**20
CUT_OFF = "cut off before its end (is the capture still running?)"
TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB"
TOO_DEEP = "nested deeper than the limit of 250 levels"

# What using one parsed record may raise, without the file being at fault.
UNUSABLE = (BadRecordError, RecursionError, orjson.JSONEncodeError)

_CHUNK_BYTES, _HEAD_BYTES = 4 * 2**20, 4096
_OTHER_CONTAINERS = {
    b"SQLite format 3\0": "a SQLite database; use its program's export, or `sqlite3 -json`",
    b"PAR1": "Parquet; export it as JSON Lines or CSV",
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
}
_ARRAY = re.compile(rb"\s*\[\s*(?:[{\]]|null)")
_SPREAD_OVER_LINES = re.compile(rb'\s*\{(?:[ \t]*\r?\n\s*"|[^\n]*+(?:(?<=[,\[{])|(?<=[,\[{]\s))\n[ \t]+\S)')
# The opening braces of a document that holds a list of records.
_PAGE = re.compile(
    r"""\s*\{\s*(?:
        # A HAR.
        "log"\s*:\s*\{(?=\s*"(?:version|creator|browser|pages|entries|comment|_\w+)")
        # A page of an API's listing, which may open with its paging.
        |(?=(?:"(?:meta|pagination|stats|error|has_logs|total\w*|page\w*)"\s*:\s*(?:\{[^{}]*\}|[\w.]+),\s*)*
            "(?:data|logs)"\s*:\s*\[)
        # CloudWatch's events, from its API or from a subscription.
        |(?="events"\s*:\s*\[\s*(?:\]|\{\s*"(?:logStreamName|timestamp)"))
        |(?="messageType"\s*:\s*"(?:DATA|CONTROL)_MESSAGE")
    )""",
    re.VERBOSE,
)
_PAGE_RECORDS = re.compile(r'"(?:entries|data|logs|events|logEvents)"\s*:\s*\[')
_BETWEEN_VALUES, _BETWEEN_RECORDS = re.compile(r"[ \t\r\n,\[\]]*"), re.compile(r"[ \t\r\n,]*\]?")
_UP_TO_TEXT_OR_BRACE = re.compile(r'[^"{}]*\}?')
# Four column names or more, which may be under a title or empty rows, or else CloudWatch's two.
_CSV_HEADER = re.compile(
    rb"""^\ ?[\w@."]*\ ?([,;\t])(?:(?:\ ?[\w@."]+\ ?\1){2,}\ ?[\w@."]*|"?@?message"?)\ ?[,;\t]*\r?$""",
    re.MULTILINE | re.VERBOSE,
)
_UNFINISHED = re.compile(r"[\w.+\\-]{0,12}\Z")
# Read as Latin-1, bytes keep their offsets, so the standard scanner can say where a value ends.
_scan_value = json.JSONDecoder(parse_int=str).raw_decode


class LimitError(Exception):
    """A record is past the limit of size, and reading on could take unbounded time or memory."""


def reason_for(error: Exception) -> str:
    """Nesting is the one thing that makes parsed JSON fail to be walked or written again."""
    return str(error) if isinstance(error, BadRecordError) else TOO_DEEP


def _check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise LimitError


def opens_page(text: bytes) -> bool:
    return bool(_PAGE.match(text[:_HEAD_BYTES].decode("latin-1")))


def records(stream: IO[bytes]) -> Iterator[bytes | str]:
    """Each record in turn, blank lines included, or as text the reason why one is unusable.

    BadRecordError means that the rest cannot be read.
    """
    head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    encoding = json.detect_encoding(head)
    if encoding.startswith(("utf-16", "utf-32")):
        raise BadRecordError(f"the file is {encoding[:6].upper()}; save it as UTF-8")
    for opening, container in _OTHER_CONTAINERS.items():
        if head.startswith(opening):
            raise BadRecordError(f"the file is {container}")
    if _ARRAY.match(head) or _SPREAD_OVER_LINES.match(head) or opens_page(head):
        return _values(_Scanner(stream, head))
    if b"{" not in head.partition(b"\n")[0] and (header := _CSV_HEADER.search(head)):
        above = head.count(b"\n", 0, header.start())
        return chain([b""] * above, _rows(_lines(stream, head[header.start() :]), header[1].decode()))
    return _lines(stream, head)


def _row_text(line: bytes) -> str:
    _check_size(len(line))
    return line.decode("utf-8-sig", errors="replace")


def _rows(lines: Iterator[bytes], delimiter: str) -> Iterator[bytes | str]:
    """Each row as an object. Blanks stand for a row's further lines, so that places are line numbers."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    reader = csv.reader(map(_row_text, lines), delimiter=delimiter, strict=True)
    names: list[str] = []
    done = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            names = names or cells
            if cells == names or not any(cells):
                yield b""
            elif len(cells) < len(names) or any(cells[len(names) :]):
                yield f"the row has {len(cells)} columns, and the header has {len(names)}"
            else:
                yield orjson.dumps({name: cell or None for name, cell in zip(names, cells, strict=False)})
            yield from [b""] * (reader.line_num - done - 1)
            done = reader.line_num
    except csv.Error:
        raise BadRecordError("not valid CSV, or cut off inside quotes, so the rest is unread") from None


def _lines(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    """A line that is too long is cut just past the limit, so that it is refused."""
    read_line = partial(stream.readline, MAX_RECORD_BYTES + 1)
    return chain(io.BytesIO(head + read_line()), iter(read_line, b""))


def span_lines(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    for line in _lines(file, b""):
        yield line
        if (start := start + len(line)) >= end:
            return


class _Scanner:
    """Steps through JSON that may be too large to hold."""

    def __init__(self, stream: IO[bytes], head: bytes) -> None:
        self._stream, self._text, self._at, self._lines_before = stream, head.decode("latin-1"), 0, 0

    def _read_more(self) -> bool:
        pending = len(self._text) - self._at
        _check_size(pending)
        if more := self._stream.read(min(max(_CHUNK_BYTES, pending), MAX_RECORD_BYTES + 1 - pending)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more.decode("latin-1"), 0
        return bool(more)

    def take(self, pattern: re.Pattern[str]) -> str:
        """Step over what the pattern matches here, and return it."""
        while True:
            found = pattern.match(self._text, self._at)
            end = found.end() if found else self._at
            if len(self._text) - end >= _HEAD_BYTES or not self._read_more():
                self._at = end
                return found[0] if found else ""

    @property
    def is_at_end(self) -> bool:
        return self._at == len(self._text)

    def value(self) -> bytes:
        while True:
            try:
                start, self._at = self._at, _scan_value(self._text, self._at)[1]
                return self._text[start : self._at].encode("latin-1")
            except RecursionError:
                raise BadRecordError(f"{TOO_DEEP}, so the rest is unread") from None
            except json.JSONDecodeError as error:
                # A value that is merely unfinished fails at the very end, or inside a string or a literal.
                if not (error.msg.startswith("Unterminated") or _UNFINISHED.match(self._text, error.pos)):
                    line = self._lines_before + error.lineno
                    raise BadRecordError(f"not valid JSON at line {line}, so the rest is unread") from None
                if not self._read_more():
                    raise BadRecordError(CUT_OFF) from None


def _values(scanner: _Scanner) -> Iterator[bytes]:
    """Documents, arrays and pages may follow one another, as a script that fetches a listing leaves them."""
    open_arrays = 0
    while True:
        gap = scanner.take(_BETWEEN_VALUES)
        open_arrays += gap.count("[") - gap.count("]")
        if scanner.is_at_end and open_arrays <= 0:
            return
        if opening := scanner.take(_PAGE):
            yield from _page_records(scanner, opening.count("{"))
        else:
            yield scanner.value()


def _page_records(scanner: _Scanner, open_objects: int) -> Iterator[bytes]:
    has_list = False
    while open_objects:
        if scanner.take(_UP_TO_TEXT_OR_BRACE).endswith("}"):
            open_objects -= 1
        elif scanner.take(_PAGE_RECORDS):
            has_list = True
            while not scanner.take(_BETWEEN_RECORDS).endswith("]"):
                yield scanner.value()
        else:
            scanner.value()
    if not has_list:
        raise BadRecordError("a HAR file or a page has no entries, so the rest is unread")
