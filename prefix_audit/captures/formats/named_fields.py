"""Apply --usage-field and --time-field, and refuse a file in which one of them finds nothing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from prefix_audit.captures.exchange import Exchange, Skipped, field_at
from prefix_audit.captures.formats.base import Context, Format, Found, Reader
from prefix_audit.dialects.usage import Usage, parse_usage
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, as_object

Read = Callable[[Json, Context], Found | None]
Recognise = Callable[[Json], bool]


def named_usage(record: Json, context: Context) -> Usage | None:
    if not context.fields.usage:
        return None
    return parse_usage(as_object(context.decoder.embedded(field_at(record, context.fields.usage))))


class _CheckedReader(Reader):
    def __init__(self, read: Read, recognise: Recognise | None) -> None:
        self._read, self._recognise, self._file = read, recognise, ""
        self._has_found: dict[str, bool] = {}

    def feed(self, record: Json, context: Context) -> Found | None:
        if self._recognise and not self._recognise(record):
            return None
        found = self._read(record, context)
        return (
            self._watch(found, context) if found and (context.fields.usage or context.fields.time) else found
        )

    def _watch(self, found: Found, context: Context) -> Iterator[Exchange | Skipped]:
        self._file = context.source.file
        for item in found:
            is_request = isinstance(item, Exchange) and (item.body is not None or item.is_usage_only)
            if is_request and isinstance(item, Exchange) and not item.reply.has_failed:
                if context.fields.usage:
                    self._note("--usage-field", named_usage(item.record, context))
                if context.fields.time:
                    self._note("--time-field", item.started)
            yield item

    def _note(self, option: str, value: object) -> None:
        self._has_found[option] = self._has_found.get(option) or value is not None

    def finish(self) -> Found:
        for option, has_found in self._has_found.items():
            if not has_found:
                raise AuditError(
                    f"{option} finds nothing in {self._file}",
                    "give a dotted path from the top of a record, such as response.body.usage",
                )
        return ()


def checked_format(name: str, read: Read, recognise: Recognise | None = None, **facts: Any) -> Format:
    """The format of records that each stand alone. `facts` are Format's other fields."""
    reader = partial(_CheckedReader, read, recognise)
    return Format(
        name=name, recognise=recognise or (lambda record: True), reader=reader, is_stateful=False, **facts
    )
