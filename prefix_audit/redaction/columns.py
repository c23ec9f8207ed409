"""Store objects as tables of columns, each column with a declared type and each distinct value once."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from prefix_audit.redaction.disguise import Disguise

T = TypeVar("T")
StoredTable = dict[str, Raw]


class LaterReleaseError(ValueError):
    """The file holds a column or a code that this release does not know."""


class Codec(Struct, frozen=True):
    """How one field is stored: its type in the file, and the way there and back."""

    type: Any
    store: Callable[[Any, "Writer"], Any]
    load: Callable[[Any, "Reader"], Any] = lambda value, reader: value


class Table(Struct, frozen=True):
    make: Callable[..., Any]
    # A field that has no column here never reaches a file.
    columns: dict[str, Codec]


class _Column(Struct, Generic[T], array_like=True):
    values: list[T]
    # Each row's place in `values`. Empty where there is one value for all rows, or one for each.
    places: list[int]


def reference(table: str) -> Codec:
    return Codec(
        int, lambda value, writer: writer.row(table, value), lambda at, reader: reader.rows[table][at]
    )


def optional(codec: Codec) -> Codec:
    return Codec(
        codec.type | None,
        lambda value, writer: None if value is None else codec.store(value, writer),
        lambda value, reader: None if value is None else codec.load(value, reader),
    )


def many(codec: Codec) -> Codec:
    return Codec(
        list[codec.type],  # type: ignore[name-defined]
        lambda values, writer: [codec.store(each, writer) for each in values],
        lambda values, reader: tuple([codec.load(each, reader) for each in values]),
    )


def together(*codecs: Codec) -> Codec:
    return Codec(
        tuple[tuple(each.type for each in codecs)],  # type: ignore[misc]
        lambda values, writer: [
            each.store(value, writer) for each, value in zip(codecs, values, strict=True)
        ],
        lambda values, reader: tuple(
            [each.load(value, reader) for each, value in zip(codecs, values, strict=True)]
        ),
    )


class Writer:
    def __init__(self, tables: dict[str, Table], disguise: Disguise) -> None:
        self._tables, self.disguise = tables, disguise
        self._rows: dict[str, dict[Hashable, int]] = {name: {} for name in tables}

    def row(self, table: str, value: Hashable) -> int:
        rows = self._rows[table]
        return rows.setdefault(value, len(rows))

    def _column(self, values: list[Any], codec: Codec) -> Raw:
        distinct = {value: place for place, value in enumerate(dict.fromkeys(values))}
        places = list(map(distinct.__getitem__, values)) if 1 < len(distinct) < len(values) else []
        return Raw(msgspec.json.encode(_Column([codec.store(each, self) for each in distinct], places)))

    def tables(self) -> dict[str, tuple[int, StoredTable]]:
        """Each with its number of rows. A table refers only to later ones, and so adds rows only to those."""
        stored = {}
        for name, table in self._tables.items():
            if rows := self._rows[name]:
                stored[name] = (
                    len(rows),
                    {
                        field: self._column(list(map(attrgetter(field), rows)), codec)
                        for field, codec in table.columns.items()
                    },
                )
        return stored


@cache
def _decoder(stored_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_Column[stored_type])


class Reader:
    def __init__(
        self,
        tables: dict[str, Table],
        stored: dict[str, tuple[int, StoredTable]],
        label: Callable[[str], str],
    ) -> None:
        """`label` gives the name under which reports show one of the redacted capture's files."""
        self.label = label
        self.rows: dict[str, list[Any]] = {}
        if any(name not in tables or its.keys() - tables[name].columns for name, (_, its) in stored.items()):
            raise LaterReleaseError
        for name in filter(stored.__contains__, reversed(tables)):
            (count, columns), table = stored[name], tables[name]
            cells = [self._column(raw, table.columns[field], count) for field, raw in columns.items()]
            # A field that an earlier release did not store takes its default.
            self.rows[name] = [
                table.make(**dict(zip(columns, row, strict=False))) for row in zip(*cells, strict=True)
            ]

    def _column(self, raw: Raw, codec: Codec, count: int) -> Iterable[Any]:
        column = _decoder(codec.type).decode(raw)
        values = [codec.load(each, self) for each in column.values]
        return map(values.__getitem__, column.places) if column.places else values * (count // len(values))
