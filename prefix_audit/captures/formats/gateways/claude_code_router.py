"""claude-code-router's server log, where one exchange is spread over the rows that share a `reqId`."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped
from prefix_audit.captures.formats import wrappers
from prefix_audit.captures.formats.base import Context, Format, Found, Reader
from prefix_audit.dialects import is_request_body
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig

_NAME = "claude-code-router"
# A call that was aborted never gets its last row.
_MOST_OPEN_CALLS = 200
# Other servers use the same logger, and may write a whole exchange in one row.
_OTHER_SERVERS_FIELDS = ("request", "body", "request_body", "requestBody", "payload", "messages", "usage")


class _Call(Struct):
    context: Context
    request: Json
    # Whether `request` is the one that went upstream, which is logged only at level debug.
    was_forwarded: bool = False
    # The upstream's own response, or its chunks. The router's translation makes up zeros for usage.
    events: list[Any] = []
    status: Any = None
    is_done: bool = False


def _is_row(record: Json) -> bool:
    return "pid" in record and "level" in record


def _recognise(record: Json) -> bool:
    return _is_row(record) and (
        "reqId" in record or as_text(record.get("msg")).startswith("register transformer")
    )


def _exchange(call: _Call) -> Exchange | Skipped:
    record = {"request": call.request, "response": {"status": call.status, "events": call.events}}
    try:
        body = call.context.decoder.embedded(call.request["body"])
        body = body if is_request_body(body) else None
        exchange = wrappers.exchange_of(record, body, call.context, _NAME)
    except BadRecordError as error:
        return Skipped(call.context.source, str(error))
    blind_spots = exchange.blind_spots | (frozenset() if call.was_forwarded else {BlindSpot.DESTINATION})
    return structs.replace(exchange, side="gateway", gateway=_NAME, owner={}, blind_spots=blind_spots)


class _RowReader(Reader):
    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}

    def feed(self, record: Json, context: Context) -> Found | None:
        if not _is_row(record) or dig(record, "req", "body"):
            return None
        # The ids begin again with each process.
        key, time = f"{record['pid']} {record.get('reqId')}", record.get("time")
        call, message = self._calls.get(key), record.get("msg")
        if message == "incoming request":
            self._calls[key] = _Call(context, {"url": dig(record, "req", "url")})
        elif record.get("type") == "request body":
            request = {"timestamp": time, "url": call and call.request["url"], "body": record.get("data")}
            self._calls[key] = _Call(context, request)
        elif message == "final request":
            request = {"timestamp": time, "url": record.get("requestUrl"), "headers": record.get("headers")}
            self._calls[key] = _Call(context, request | {"body": dig(record, "request", "body")}, True)
        elif any(name in record for name in _OTHER_SERVERS_FIELDS):
            return None
        elif call and as_object(record.get("response")):
            call.events.append(record["response"])
        elif call and message == "request completed":
            call.status, call.is_done = dig(record, "res", "statusCode"), True
        return list(self._finished())

    def _finished(self) -> Iterator[Exchange | Skipped]:
        """In the order in which they began."""
        while self._calls:
            key = next(iter(self._calls))
            if not self._calls[key].is_done and len(self._calls) <= _MOST_OPEN_CALLS:
                return
            if "body" in (call := self._calls.pop(key)).request:
                yield _exchange(call)

    def finish(self) -> Found:
        return [_exchange(call) for call in self._calls.values() if "body" in call.request]


FORMAT = Format(
    name=_NAME,
    recognise=_recognise,
    reader=_RowReader,
    note="claude-code-router logs what it sent upstream only at level debug, and often stops reading a "
    "stream before its usage.",
)
