"""Split a large file of independent lines into spans that separate workers can read."""

from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import IO

from msgspec import structs

from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.formats import FORMATS
from prefix_audit.captures.framing import MAX_RECORD_BYTES, opens_page
from prefix_audit.captures.inputs import Input
from prefix_audit.errors import BadRecordError

# Each span reads the histories that it starts in again, which pays only over enough lines.
_LINES_PER_SPAN = 2000
SMALLEST_SPAN_BYTES, _LARGEST_SPAN_BYTES = 32 * 2**20, 256 * 2**20
# Taken from the start and from the middle, since a log may open with rows that no format knows.
_SAMPLED_LINES, _LONGEST_SAMPLE_BYTES = 4, 2**22


def _stands_alone(line: bytes) -> bool:
    """Whether a line is a whole record, and none of a format that must be read in order."""
    try:
        record = Decoder(is_exact=True).loads(line)
    except BadRecordError:
        return False
    stateful = (each for each in FORMATS.values() if each.is_stateful)
    return (
        isinstance(record, dict)
        and not opens_page(line)
        and not any(each.recognise(record) for each in stateful)
    )


def _lines_after(file: IO[bytes], offset: int, count: int) -> list[bytes]:
    file.seek(offset)
    file.readline(MAX_RECORD_BYTES)
    return [file.readline(_LONGEST_SAMPLE_BYTES) for _ in range(count)]


def split(source: Input) -> list[Input]:
    if source.size <= SMALLEST_SPAN_BYTES or source.is_pipe:
        return [source]
    try:
        with Path(source.path).open("rb", buffering=2**18) as file:
            opening = [file.readline(_LONGEST_SAMPLE_BYTES) for _ in range(_SAMPLED_LINES)]
            if not all(map(_stands_alone, opening)):
                return [source]
            middle = _lines_after(file, source.size // 2, _SAMPLED_LINES)
            if not all(_stands_alone(line) for line in middle if line.endswith(b"}\n")):
                return [source]
            # Lines grow through a conversation, so one place may hold only short ones.
            spread = [_lines_after(file, source.size * part // 7, 1)[0] for part in range(1, 7)]
            typical = max(map(len, middle + spread))
            size = min(max(_LINES_PER_SPAN * typical, SMALLEST_SPAN_BYTES), _LARGEST_SPAN_BYTES)
            count, cuts = ceil(source.size / size), {0, source.size}
            for index in range(1, count):
                file.seek(source.size * index // count)
                if file.readline(MAX_RECORD_BYTES).endswith(b"\n"):
                    cuts.add(file.tell())
    except OSError:
        # The reader meets the same error, and reports it.
        return [source]
    return [structs.replace(source, span=span, size=span[1] - span[0]) for span in pairwise(sorted(cuts))]
