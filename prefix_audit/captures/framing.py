"""Split a byte stream into JSON records: lines, the items of an array, whole documents or CSV rows."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

import orjson

from prefix_audit.errors import BadRecordError

MAX_RECORD_BYTES = 128 * 2**20
CUT_OFF = "cut off before its end (is the capture still running?)"
TOO_DEEP = "nested deeper than the limit of 250 levels"

# What using one parsed record may raise, without the file being at fault.
UNUSABLE = (BadRecordError, RecursionError, orjson.JSONEncodeError)

_CHUNK_BYTES = 4 * 2**20
_ARRAY = re.compile(rb"\s*\[\s*(?:[{\]]|null)")
# A HAR, or a page of an API's listing.
_HAR = re.compile(rb'\s*\{\s*(?:"log"\s*:\s*\{|"(?:data|logs)"\s*:\s*\[)')
_HAR_ENTRIES = re.compile(rb'(?:"entries"|\A\s*\{\s*"(?:data|logs)")\s*:\s*\[')
_SPREAD_OVER_LINES = re.compile(rb'\s*\{(?:[ \t]*\r?\n\s*"|[^\n]*[,\[{][ \t]*\r?\n[ \t]+\S)')
# Four column names or more. A spreadsheet may have put a title or empty rows above them.
_CSV_HEADER = re.compile(rb'^ ?[\w@."]* ?([,;\t])(?: ?[\w@."]+ ?\1){2,} ?[\w@."]* ?[,;\t]*\r?$', re.MULTILINE)
_UNFINISHED = re.compile(r"[\w.+\\-]{0,12}\Z")
_BETWEEN_VALUES = re.compile(r"[ \t\r\n,\[\]]*")
# Read as Latin-1, bytes keep their offsets, so the standard scanner can say where a value ends.
scan_value = json.JSONDecoder(parse_int=str).raw_decode


class LimitError(Exception):
    """The input is past a stated limit, and reading on could take unbounded time or memory."""


def reason_for(error: Exception) -> str:
    """Nesting is the one thing that makes parsed JSON fail to be walked or written again."""
    return str(error) if isinstance(error, BadRecordError) else TOO_DEEP


def _check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise LimitError(f"a record is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB")


def records(stream: IO[bytes]) -> Iterator[bytes | str]:
    """Each record in turn, blank lines included, or as text the reason why one is unusable.

    BadRecordError means that the rest cannot be read.
    """
    head = stream.read(4096).removeprefix(codecs.BOM_UTF8)
    encoding = json.detect_encoding(head)
    if encoding.startswith(("utf-16", "utf-32")):
        raise BadRecordError(f"the file is {encoding[:6].upper()}; save it as UTF-8")
    if head.startswith(b"SQLite format 3"):
        raise BadRecordError("the file is a SQLite database; for claude-tap, use its export command")
    if _HAR.match(head):
        return _har_entries(stream, head)
    if _ARRAY.match(head) or _SPREAD_OVER_LINES.match(head):
        return _values(stream, head, is_array=bool(_ARRAY.match(head)))
    if b"{" not in head.partition(b"\n")[0] and (header := _CSV_HEADER.search(head)):
        above = head.count(b"\n", 0, header.start())
        return chain([b""] * above, _rows(_lines(stream, head[header.start() :]), header[1].decode()))
    return _lines(stream, head)


def _rows(lines: Iterator[bytes], delimiter: str) -> Iterator[bytes | str]:
    """Each row as an object. Blanks stand for a row's further lines, so that places are line numbers."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter, strict=True)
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
    first_lines = io.BytesIO(head + stream.readline(MAX_RECORD_BYTES + 1))
    for line in chain(first_lines, iter(lambda: stream.readline(MAX_RECORD_BYTES + 1), b"")):
        _check_size(len(line))
        # Files joined with `cat` have a byte-order mark where each one began.
        yield line[3:] if line.startswith(codecs.BOM_UTF8) else line


def span_lines(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    for line in _lines(file, b""):
        yield line
        if file.tell() >= end:
            return


def _har_entries(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    while not (entries := _HAR_ENTRIES.search(head)):
        _check_size(len(head))
        if not (more := stream.read(max(_CHUNK_BYTES, len(head)))):
            raise BadRecordError("the HAR file has no entries")
        head += more
    lines = head.count(b"\n", 0, entries.end())
    yield from _values(stream, head[entries.end() :], is_array=True, stops_at_bracket=True, lines=lines)


def _values(
    stream: IO[bytes], head: bytes, *, is_array: bool, stops_at_bracket: bool = False, lines: int = 0
) -> Iterator[bytes]:
    text, start = head.decode("latin-1"), 0
    while True:
        gap = _BETWEEN_VALUES.match(text, start)
        assert gap
        is_closed = "]" in gap[0]
        if is_closed and stops_at_bracket:
            return
        try:
            end = scan_value(text, gap.end())[1]
        except RecursionError:
            raise BadRecordError(f"{TOO_DEEP}, so the rest is unread") from None
        except json.JSONDecodeError as error:
            # A value that is merely unfinished fails at the very end, or inside a string or a literal.
            is_unfinished = error.msg.startswith("Unterminated") or _UNFINISHED.match(text, error.pos)
            if not is_unfinished:
                line = lines + error.lineno
                raise BadRecordError(f"not valid JSON at line {line}, so the rest is unread") from None
            pending = len(text) - start
            _check_size(pending)
            more = stream.read(min(max(_CHUNK_BYTES, pending), MAX_RECORD_BYTES + 1 - pending))
            if not more:
                if gap.end() < len(text) or (is_array and not is_closed):
                    raise BadRecordError(CUT_OFF) from None
                return
            lines += text.count("\n", 0, start)
            text, start = text[start:] + more.decode("latin-1"), 0
        else:
            yield text[gap.end() : end].encode("latin-1")
            start = end
