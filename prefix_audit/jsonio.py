"""JSON and hashing helpers shared by every layer."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

import msgspec
import orjson
from xxhash import xxh3_128_digest

Json = dict[str, Any]


class SharedList(list[Any]):
    """A parsed array whose leading items may be the very objects of an earlier array.

    A consumer may record in `notes[i]` what it derived from items 0 to i. The notes are handed on
    with the shared items, so nothing is derived twice. Items must not be modified.
    """

    __slots__ = ("notes",)
    notes: list[Any]


class SharedItem(dict[str, Any]):
    """An item that may recur anywhere in a later array. `note` is what a consumer derived from it alone."""

    __slots__ = ("note",)
    note: Any


def dig(value: Any, *keys: str) -> Any:
    """The value under nested keys, or None where any level is missing."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def without(value: Json, *keys: str) -> Json:
    rest = value.copy()
    for key in keys:
        rest.pop(key, None)
    return rest


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def digest(*values: bytes) -> bytes:
    """An internal identity. It is unkeyed, so only its HMAC may reach an output."""
    return xxh3_128_digest(b"\0".join(values))


# The `digest` of one value, without the cost of a call in Python.
digest_of = xxh3_128_digest


def digests(start: bytes, values: Iterable[bytes]) -> list[bytes]:
    """A chain: each is the `digest` of the one before it and a value."""
    return [start := xxh3_128_digest(start + b"\0" + value) for value in values]


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the prefix that two sequences share."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def exact_json(value: Any) -> bytes:
    """Compact JSON that may hold integers of more than 64 bits, which orjson refuses."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error):
            raise
        return msgspec.json.encode(value)


def parse_exactly(text: bytes | str) -> Any:
    """orjson would round such integers to floats. Raises ValueError for what is not JSON."""
    return msgspec.json.decode(text)


def sorted_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def pretty_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
