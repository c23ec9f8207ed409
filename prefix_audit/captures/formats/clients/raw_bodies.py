"""The folder that Claude Code fills under OTEL_LOG_RAW_API_BODIES=file:DIR.

Its index pairs each request file with its response. Clients before 2.1.274 write none.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from prefix_audit.captures.decode import Decoder
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.captures.formats.base import UNRECOGNISED, Context, Fields, FolderLayout, Format, ReadFile
from prefix_audit.captures.formats.wrappers import exchange_of
from prefix_audit.dialects import is_request_body
from prefix_audit.jsonio import Json, as_object

NAME = "raw bodies"
INDEX, REQUEST_SUFFIX, RESPONSE_SUFFIX = "index.jsonl", ".request.json", ".response.json"


class _Pair(Struct):
    request: Path
    response: Path | None = None
    # The index row, or what the files' own times can tell.
    facts: Json = {}


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _by_size(requests: list[Path]) -> list[_Pair]:
    """A conversation's requests only grow, so size is the best order where there are no times."""
    return [_Pair(path) for path in sorted(requests, key=_size)]


def _pairs_by_time(requests: list[Path], responses: list[Path]) -> list[_Pair]:
    """File times pair a response with the one request that was waiting for it, if they are original."""
    times = {path: path.stat().st_mtime for path in (*requests, *responses)}
    files = sorted(times, key=times.__getitem__)
    is_request = [path.name.endswith(REQUEST_SUFFIX) for path in files]
    was_copied = len(requests) > 1 and is_request in (sorted(is_request), sorted(is_request, reverse=True))
    if was_copied:
        return _by_size(requests)
    pairs: list[_Pair] = []
    waiting, is_ambiguous = 0, False
    for path, is_a_request in zip(files, is_request, strict=True):
        if is_a_request:
            pairs.append(_Pair(path, facts={"timestamp": times[path]}))
            is_ambiguous, waiting = waiting > 0, waiting + 1
        elif waiting:
            if not is_ambiguous:
                pairs[-1].response = path
            waiting -= 1
    return pairs


class _RawBodies:
    def __init__(self, folder: Path, read_file: ReadFile, decoder: Decoder) -> None:
        self._folder, self._read_file, self._decoder = folder, read_file, decoder

    def _document(self, path: Path) -> tuple[Source, Any]:
        return next(self._read_file(path))

    def _pair_of(self, row: Json) -> _Pair:
        # Only the last part of a name is used, so an index cannot point outside its folder.
        request, response = (
            self._folder / Path(str(row.get(key))).name for key in ("request_file", "response_file")
        )
        return _Pair(request, response if response.is_file() else None, row)

    def read(self) -> Iterator[Exchange | Skipped]:
        requests, responses = (
            sorted(self._folder.glob(f"[!.]*{each}"), key=str) for each in (REQUEST_SUFFIX, RESPONSE_SUFFIX)
        )
        pairs = []
        index = self._folder / INDEX
        for _, row in self._read_file(index) if _size(index) else ():
            if isinstance(row, Skipped):
                yield row
            else:
                pairs.append(self._pair_of(as_object(row)))
        if not pairs:
            pairs = _pairs_by_time(requests, responses)
        answered = {pair.request for pair in pairs}
        unlisted = [path for path in requests if path not in answered]
        sizes = set(map(_size, answered)) if unlisted else set()
        # The index lists successes, so another file of the same size is a failed attempt at one of them.
        yield from (Exchange(Source("", 1), NAME) for path in unlisted if _size(path) in sizes)
        for pair in [*pairs, *_by_size([path for path in unlisted if _size(path) not in sizes])]:
            yield from self._exchange(pair)

    def _exchange(self, pair: _Pair) -> Iterator[Exchange | Skipped]:
        response = self._document(pair.response)[1] if pair.response else None
        if isinstance(response, Skipped):
            yield response
        place, body = self._document(pair.request)
        if not is_request_body(body):
            yield body if isinstance(body, Skipped) else Skipped(place, UNRECOGNISED)
            return
        record = pair.facts | {"response": as_object(response), "url": "/v1/messages"}
        yield exchange_of(record, body, Context(place, self._decoder, Fields()), NAME)


FORMAT = Format(
    name=NAME,
    folder=FolderLayout(
        telling_suffix=REQUEST_SUFFIX,
        is_member=lambda name: name == INDEX or name.endswith((REQUEST_SUFFIX, RESPONSE_SUFFIX)),
        read=lambda folder, read_file, decoder: _RawBodies(folder, read_file, decoder).read(),
    ),
    blind_spots=frozenset({BlindSpot.FAILED_ATTEMPTS, BlindSpot.THINKING}),
    note="Claude Code's raw bodies have thinking text redacted and no headers.",
)
