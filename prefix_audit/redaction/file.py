"""The redacted file: a line of JSON that describes it, then one line for each shard of fingerprints."""

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from io import BufferedReader
from itertools import accumulate, pairwise
from operator import attrgetter
from zlib import crc32

import msgspec
from msgspec import Struct, field

from prefix_audit.captures.exchange import Skipped
from prefix_audit.captures.inputs import STDIN, Input
from prefix_audit.captures.parse import open_raw
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Links, Shard, Tally
from prefix_audit.pricing.prices import Prices, Rates
from prefix_audit.privacy.masking import inert
from prefix_audit.redaction.columns import LaterReleaseError, Reader, StoredTable, Writer
from prefix_audit.redaction.disguise import Disguise
from prefix_audit.redaction.schema import SOURCE, TABLES, Link

VERSION = 1
# Stands between a redacted file's name and the HMAC of one of the several files that it was made from.
MEMBER = "#"
_SIGNATURE = b'{"prefix_audit_redacted":'
COMPRESSED = (".gz", ".xz", ".zst", ".bz2")
_LONGEST_LINE_BYTES = 2**30


class _Version(Struct):
    version: int = field(name="prefix_audit_redacted")


class Header(_Version):
    key_id: str
    # The headers or fields that `--scope`, `--route` and `--by` named.
    scope_field: str
    route_field: str
    group_field: str
    # The user's own prices for private models, whose patterns can match them no longer.
    prices: dict[str, Rates]
    has_one_file: bool
    # The CRC-32 of each line that follows.
    checksums: list[int]


class _Part(Struct):
    # How many of the requests each input gave.
    inputs: list[int]
    continues_file: bool
    files: int
    ignored_files: int
    token_counts: int
    other_traffic: int
    formats: dict[str, int]
    skip_reasons: dict[str, int]
    skipped: list[tuple[tuple[str, int], str]]
    tables: dict[str, tuple[int, StoredTable]]


def _stored(shard: Shard, disguise: Disguise) -> bytes:
    writer, tally = Writer(TABLES, disguise), shard.tally
    for request in (each for requests in shard.requests for each in requests):
        writer.row("requests", request)
    for link in shard.links:
        writer.row("links", Link(*link))
    part = _Part(
        list(map(len, shard.requests)),
        shard.continues_file,
        tally.files,
        tally.ignored_files,
        tally.token_counts,
        tally.other_traffic,
        dict(tally.formats),
        dict(tally.skip_reasons),
        [(SOURCE.store(each.source, writer), each.reason) for each in tally.skipped],
        writer.tables(),
    )
    return msgspec.json.encode(part)


def _loaded(line: bytes, label: str, header: Header) -> Shard:
    part = msgspec.json.decode(line, type=_Part)
    member = cache(lambda file: label if header.has_one_file else f"{label}{MEMBER}{inert(file)}")
    reader = Reader(TABLES, part.tables, member)
    requests, links = reader.rows.get("requests", []), reader.rows.get("links", [])
    tally = Tally(
        files=part.files,
        ignored_files=part.ignored_files,
        token_counts=part.token_counts,
        other_traffic=part.other_traffic,
        formats=Counter({inert(name): count for name, count in part.formats.items()}),
        skip_reasons=Counter({inert(reason): count for reason, count in part.skip_reasons.items()}),
        skipped=[Skipped(SOURCE.load(place, reader), inert(reason)) for place, reason in part.skipped],
    )
    return Shard(
        requests=[requests[start:end] for start, end in pairwise([0, *accumulate(part.inputs)])],
        links=Links(*(list(map(attrgetter(column), links)) for column in Link.__struct_fields__)),
        tally=tally,
        continues_file=part.continues_file,
    )


def redact(shards: Sequence[Shard], options: ReadOptions, prices: Prices) -> list[bytes]:
    """The file's lines. The shards must have been read with no name revealed or allowed."""
    requests = [each for shard in shards for its in shard.requests for each in its]
    disguise = Disguise(options.namer, {each.origin for each in requests})
    lines = [_stored(shard, disguise) for shard in shards]
    models = {each.model for each in requests} | {
        billed.model for each in requests if each.usage for billed in (each.usage, *each.usage.also_billed)
    }
    private = sorted(model for model in models if disguise.model(model) != model)
    sources = [each.source for shard in shards for each in shard.tally.skipped]
    header = Header(
        VERSION,
        options.namer.key_id,
        options.scope_field,
        options.route_field,
        options.group_field,
        {disguise.model(model): rates for model in private if (rates := prices.own(model))},
        len({each.source.file for each in requests} | {each.file for each in sources}) == 1,
        list(map(crc32, lines)),
    )
    return [line + b"\n" for line in (msgspec.json.encode(header), *lines)]


def _is_compressed(source: Input) -> bool:
    return source.path.endswith(COMPRESSED)


def _lines(source: Input, longest: int) -> Iterator[bytes]:
    from xopen import xopen

    with open_raw(source) as raw, xopen(raw, "rb", threads=0) as stream:
        while line := stream.readline(longest):
            yield line


def is_redacted(source: Input) -> bool:
    """Nothing of the input is used up, so a named pipe that has not been read yet cannot be told."""
    size, opening = len(codecs.BOM_UTF8 + _SIGNATURE), b""
    # Whatever is wrong with the input, its reader reports.
    with suppress(Exception):
        if source.content is not None or _is_compressed(source):
            opening = next(_lines(source, size))
        elif source.path == STDIN and isinstance(stream := open_raw(source), BufferedReader):
            opening = stream.peek(size)
        elif source.size:
            with open(source.path, "rb", buffering=0) as file:  # noqa: PTH123
                opening = file.read(size)
    return opening.removeprefix(codecs.BOM_UTF8).startswith(_SIGNATURE)


def parse(lines: Iterator[bytes], label: str) -> Iterator[tuple[Header, list[Shard]]]:
    """Several, where files were joined with `cat`."""
    number = 0
    upgrade = "upgrade prefix-audit to read it"
    try:
        stripped = (line.removeprefix(codecs.BOM_UTF8).strip() for line in lines)
        for line in stripped:
            number += 1
            if not line:
                continue
            if (version := msgspec.json.decode(line, type=_Version).version) > VERSION:
                raise AuditError(f"{label} is a redacted file of version {version}", upgrade)
            header, shards = msgspec.json.decode(line, type=Header), []
            for checksum in header.checksums:
                number, line = number + 1, next(stripped, b"")
                if crc32(line) != checksum:
                    raise ValueError
                shards.append(_loaded(line, label, header))
            yield header, shards
    except LaterReleaseError:
        raise AuditError(f"{label} was redacted by a later release", upgrade) from None
    except (AuditError, MemoryError):
        raise
    except Exception:  # Each decompressor has error classes of its own.
        message = f"{label}:{number or 1}: the redacted file is cut off, damaged or edited"
        raise AuditError(message, "copy it again, or redact the capture again") from None


def load(source: Input) -> list[tuple[Header, list[Shard]]]:
    return list(parse(_lines(source, _LONGEST_LINE_BYTES), source.label))
