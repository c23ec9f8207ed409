"""Split a large file of independent lines into spans that separate workers can read."""

from itertools import pairwise
from math import ceil
from pathlib import Path

from msgspec import structs

from prefix_audit.captures.framing import MAX_RECORD_BYTES
from prefix_audit.captures.inputs import Input

# Each span reads the histories that it starts in again, which pays only over enough lines.
_LINES_PER_SPAN = 2000
SMALLEST_SPAN_BYTES, _LARGEST_SPAN_BYTES = 32 * 2**20, 256 * 2**20
_TRANSCRIPT_FIELDS = (b'"sessionId"', b'"leafUuid"', b'"parentUuid"')


def split(source: Input) -> list[Input]:
    if source.size <= SMALLEST_SPAN_BYTES or source.is_pipe:
        return [source]
    try:
        with Path(source.path).open("rb") as file:
            lines = [file.readline(2**22).strip() for _ in range(4)]
            # Compressed files, documents and transcripts are read in one piece.
            is_plain = all(line.startswith(b'{"') and line.endswith(b"}") for line in lines)
            if not is_plain or any(field in line for line in lines for field in _TRANSCRIPT_FIELDS):
                return [source]
            file.seek(source.size // 2)
            typical = max(len(file.readline(2**22)) for _ in range(4))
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
