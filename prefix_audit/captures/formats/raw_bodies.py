"""The folder that Claude Code fills under OTEL_LOG_RAW_API_BODIES=file:DIR.

Its index pairs each request file with its response. Clients before 2.1.274 write none.
"""

from pathlib import Path

from msgspec import Struct

from prefix_audit.jsonio import Json

NAME = "raw bodies"
INDEX = "index.jsonl"
REQUEST_SUFFIX, RESPONSE_SUFFIX = ".request.json", ".response.json"


class Pair(Struct):
    request: Path
    response: Path | None = None
    # The index row, or what the files' own times can tell.
    facts: Json = {}


def belongs(path: Path) -> bool:
    return path.name == INDEX or path.name.endswith((REQUEST_SUFFIX, RESPONSE_SUFFIX))


def pair_from_index(folder: Path, row: Json) -> Pair:
    # Only the last part of a name is used, so an index cannot point outside its folder.
    request, response = (folder / Path(str(row.get(key))).name for key in ("request_file", "response_file"))
    return Pair(request, response if response.is_file() else None, row)


def pairs_without_index(folder: Path) -> list[Pair]:
    """File times pair a response with the one request that was waiting for it, if they are original."""
    times = {path: path.stat().st_mtime for path in sorted(folder.iterdir()) if belongs(path)}
    files = sorted(times, key=times.__getitem__)
    is_request = [path.name.endswith(REQUEST_SUFFIX) for path in files]
    was_copied = sum(is_request) > 1 and is_request in (sorted(is_request), sorted(is_request, reverse=True))
    if was_copied:
        # A conversation's requests only grow, so size is the best order left.
        requests = (path for path in files if path.name.endswith(REQUEST_SUFFIX))
        return [Pair(path) for path in sorted(requests, key=lambda path: path.stat().st_size)]
    pairs: list[Pair] = []
    waiting, is_ambiguous = 0, False
    for path, is_a_request in zip(files, is_request, strict=True):
        if is_a_request:
            pairs.append(Pair(path, facts={"timestamp": times[path]}))
            is_ambiguous, waiting = waiting > 0, waiting + 1
        elif waiting:
            if not is_ambiguous:
                pairs[-1].response = path
            waiting -= 1
    return pairs
