"""Parse a request without parsing again the messages and tools that an earlier one had.

Each long array is cut out and replaced by a random string. The items that equal an earlier array's, byte for
byte, are reused, in place or moved; the others and the remainder go to orjson. The string must turn up as a
value in the parsed remainder, which proves that the cut was at a value and the result is exact.
"""

import os
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, cast

import msgspec
import orjson
from msgspec import Struct
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from prefix_audit.jsonio import SharedItem, SharedList

_ARRAY = re.compile(rb'"(?:messages|input|contents|tools)"[ \t\r\n]*:[ \t\r\n]*(\[)[ \t\r\n]*(?=\{)')
_AFTER_ITEM = re.compile(rb"[ \t\r\n]*(?:,[ \t\r\n]*|(\]))")
_skip = msgspec.json.Decoder(msgspec.Raw).decode
_AFTER_VALUE = re.compile(r"trailing characters \(byte (\d+)\)")
_OPENING_BYTES, _MOST_OPENINGS = 256, 10_000
_ARRAYS_PER_FIRST_ITEM = 4
_KEPT_BYTES, _KEPT_ITEM_BYTES = 56 * 2**20, 64 * 2**20
# An array with more new items than this did not just grow, so they are kept in case they move again.
_MOST_APPENDED_ITEMS, _ITEM_OPENING_BYTES = 6, 128


class _Seen(Struct, eq=False):
    raw: memoryview
    # Where each item ends in `raw`.
    ends: list[int]
    items: SharedList

    def shared_items(self, record: bytes, start: int) -> int:
        """How many leading items recur at `start`. The last ones often differ: markers move."""
        count, step, raw, ends = len(self.ends), 1, self.raw, self.ends
        while count > 0:
            # The last item alone is enough to refute most guesses.
            last, end = ends[count - 2] if count > 1 else 0, ends[count - 1]
            if record.startswith(raw[last:end], start + last) and record.startswith(raw[:last], start):
                return count
            count = len(ends) - step
            step += step // 2 + 1
        return 0


class Splicer:
    def __init__(self) -> None:
        self._stand_in = os.urandom(16).hex()
        self._seen: OrderedDict[int, list[_Seen]] = OrderedDict()
        self._first_item_sizes: dict[bytes, int] = {}
        self._kept_bytes = self._kept_item_bytes = 0
        self._items: dict[bytes, SharedItem] = {}
        # Each with the comma before it, by its opening bytes and by the identity of the item before it.
        self._next_items: dict[bytes | int, tuple[bytes, SharedItem]] = {}

    def loads(self, record: bytes, parse_remainder: Callable[[bytes], Any] = orjson.loads) -> Any:
        """Equals a parse of the whole record, or raises ValueError and leaves the record to one."""
        remainder: list[bytes] = []
        arrays: dict[str, SharedList] = {}
        done = 0
        while len(arrays) < 2 and (found := _ARRAY.search(record, done)):
            stand_in = f"{self._stand_in}{len(arrays)}"
            remainder += [record[done : found.start(1)], f'"{stand_in}"'.encode()]
            arrays[stand_in], done = self._array(record, found.end())
        value = parse_remainder(b"".join([*remainder, record[done:]]))
        if isinstance(value, dict):
            _put_back(value, arrays)
        if arrays:
            raise ValueError
        return value

    def _array(self, record: bytes, start: int) -> tuple[SharedList, int]:
        key = self._key(record, start)
        similar = self._seen.get(key, [])
        count, earlier = 0, None
        for candidate in reversed(similar):
            if len(candidate.ends) > count and (shared := candidate.shared_items(record, start)) > count:
                count, earlier = shared, candidate
        items = SharedList(earlier.items[:count] if earlier else ())
        items.notes = earlier.items.notes[:count] if earlier else []
        ends = earlier.ends[:count] if earlier else []
        end = self._parse_items(record, start, items, ends)
        if earlier and len(items) == count == len(earlier.items):
            self._seen.move_to_end(key)
            return earlier.items, end
        replaced = earlier if earlier and count > 1 and count >= len(earlier.ends) - 3 else None
        raw = memoryview(record)[start : start + ends[-1]]
        # A copy is slow, and worth it only where it lets most of the record go.
        raw = raw if 2 * len(raw) > len(record) else memoryview(bytes(raw))
        self._remember(key, _Seen(raw, ends, items), replaced)
        return items, end

    def _parse_items(self, record: bytes, start: int, items: list[Any], ends: list[int]) -> int:
        """Add the items that follow the shared ones; return where the array ends."""
        at, view = start + ends[-1] if ends else start, memoryview(record)
        find, last_appended = self._next_items.get, len(items) + _MOST_APPENDED_ITEMS
        while True:
            item_start = at
            if ends:
                while (
                    (known := find(record[at : at + _ITEM_OPENING_BYTES])) and record.startswith(known[0], at)
                ) or ((known := find(id(items[-1]))) and record.startswith(known[0], at)):
                    items.append(known[1])
                    at += len(known[0])
                    ends.append(at - start)
                if not (after := _AFTER_ITEM.match(record, at)):
                    raise ValueError
                if after[1]:
                    return after.end()
                item_start = after.end()
            end = item_start + _value_size(view[item_start:])
            item = self._item(record[item_start:end], is_kept=len(items) >= last_appended)
            if ends and type(item) is SharedItem:
                opening = record[at : at + _ITEM_OPENING_BYTES]
                self._next_items[opening] = self._next_items[id(items[-1])] = record[at:end], item
                self._kept_item_bytes += end - at + _ITEM_OPENING_BYTES
            items.append(item)
            at = end
            ends.append(at - start)

    def _item(self, raw: bytes, *, is_kept: bool) -> Any:
        if self._kept_item_bytes > _KEPT_ITEM_BYTES:
            self._items.clear()
            self._next_items.clear()
            self._kept_item_bytes = 0
        if self._items and (known := self._items.get(xxh3_128_digest(raw))) is not None:
            return known
        # Only an object is sure to end where its bytes do.
        if not (isinstance(value := orjson.loads(raw), dict) and is_kept):
            return value
        item = self._items[xxh3_128_digest(raw)] = SharedItem(value)
        item.note = None
        self._kept_item_bytes += len(raw) + 1000
        return item

    def _key(self, record: bytes, start: int) -> int:
        """The hash of the array's first item. Arrays that open alike mostly have first items of one size."""
        opening, view = record[start : start + _OPENING_BYTES], memoryview(record)[start:]
        key = xxh3_64_intdigest(view[: self._first_item_sizes.get(opening, 0)])
        if key in self._seen:
            return key
        if len(self._first_item_sizes) > _MOST_OPENINGS:
            self._first_item_sizes.clear()
        size = self._first_item_sizes[opening] = _value_size(view)
        return xxh3_64_intdigest(view[:size])

    def _remember(self, key: int, seen: _Seen, replaced: _Seen | None) -> None:
        similar = self._seen.setdefault(key, [])
        self._seen.move_to_end(key)
        if replaced or len(similar) == _ARRAYS_PER_FIRST_ITEM:
            self._kept_bytes -= _weight(similar.pop(similar.index(replaced) if replaced else 0))
        similar.append(seen)
        self._kept_bytes += _weight(seen)
        while self._kept_bytes > _KEPT_BYTES and len(self._seen) > 2:
            self._kept_bytes -= sum(map(_weight, self._seen.popitem(last=False)[1]))


def _weight(seen: _Seen) -> int:
    return len(cast(bytes, seen.raw.obj)) + 2000 * len(seen.ends)


def _value_size(text: memoryview) -> int:
    """Of the value that it opens with. msgspec skips one without building it, and says where it stopped."""
    try:
        _skip(text)
    except msgspec.DecodeError as error:
        if stop := _AFTER_VALUE.search(str(error)):
            return int(stop[1]) - 1
    raise ValueError


def _put_back(value: dict[str, Any], arrays: dict[str, SharedList]) -> None:
    for key in ("messages", "input", "contents", "tools"):
        if isinstance(stand_in := value.get(key), str) and stand_in in arrays:
            value[key] = arrays.pop(stand_in)
    for item in value.values():
        if arrays and isinstance(item, dict):
            _put_back(item, arrays)
