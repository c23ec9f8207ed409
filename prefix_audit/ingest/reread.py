"""Read some requests again, for the few steps that need their text."""

from collections.abc import Iterator, Sequence

from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader
from prefix_audit.fingerprints.options import ReadOptions


def reread(inputs: Sequence[Input], options: ReadOptions, wanted: set[Source]) -> Iterator[Exchange]:
    reader = CaptureReader(options.namer, options.fields)
    for source in inputs:
        lines = {each.line for each in wanted if each.file == source.label}
        if lines or source.is_raw_bodies:
            items = reader.read(source, lines)
            yield from (item for item in items if isinstance(item, Exchange) and item.source in wanted)
