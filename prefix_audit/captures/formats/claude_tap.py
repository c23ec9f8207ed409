"""claude-tap's compact export: one document whose records point into a table of blobs."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.captures.formats import wrappers
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.formats.named_fields import checked_format
from prefix_audit.dialects.base import objects
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig

_REFERENCE = "__claude_tap_blob_ref__"


def _exchanges(document: Json, context: Context) -> Iterator[Exchange]:
    blobs = as_object(document.get("blobs"))
    for number, entry in enumerate(objects(document.get("records"), "records"), 1):
        record = _resolve(entry.get("record", entry), blobs)
        place = structs.replace(context, source=Source(context.source.file, number))
        yield from wrappers.read(as_object(record), place) or ()


def _resolve(value: Any, blobs: Json) -> Any:
    if isinstance(value, list):
        return [_resolve(item, blobs) for item in value]
    if not isinstance(value, dict):
        return value
    if _REFERENCE not in value:
        return {key: _resolve(item, blobs) for key, item in value.items()}
    if (payload := dig(blobs, as_text(dig(value, _REFERENCE, "hash")), "payload")) is None:
        raise BadRecordError("a record refers to a blob that the export lacks, so the rest is unread")
    return payload


FORMAT = checked_format("claude-tap", _exchanges, lambda record: "__claude_tap_compact_trace__" in record)
