"""One entry of an HTTP archive, as mitmproxy, browsers and Polly.JS write it."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefix_audit.captures.exchange import Exchange
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.formats.named_fields import checked_format
from prefix_audit.captures.formats.wrappers import exchange_of
from prefix_audit.dialects import is_inference_url, is_request_body
from prefix_audit.dialects.base import objects
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, without

_LAST_EVENT = re.compile(r'"(?:response\.(?:completed|incomplete|failed)|error)"')


def _text(content: Json) -> str:
    text = as_text(content.get("text"))
    if content.get("encoding") == "base64":
        with suppress(ValueError):
            return base64.b64decode(text).decode(errors="replace")
    return text


def _over_websocket(entry: Json, context: Context) -> Iterator[Exchange]:
    """The Responses API can carry many requests, one after another, over one connection."""
    calls: list[tuple[Json, Any, list[Json]]] = []
    for message in objects(entry.get("_webSocketMessages"), "_webSocketMessages"):
        data = as_text(message.get("data"))
        if message.get("type") == "send" and '"response.create"' in data:
            calls.append(
                (without(as_object(context.decoder.embedded(data)), "type"), message.get("time"), [])
            )
        elif calls and _LAST_EVENT.search(data, 0, 200):
            with suppress(BadRecordError):
                calls[-1][2].append(as_object(context.decoder.embedded(data)))
    for body, time, events in calls:
        # With `generate` false, the client only warms the connection up.
        if is_request_body(body) and body.get("generate") is not False:
            response = {"headers": dig(entry, "response", "headers"), "events": events}
            record = entry | {"timestamp": time or entry["startedDateTime"], "response": response}
            yield exchange_of(record, body, context, "HAR")


def _read(entry: Json, context: Context) -> list[Exchange]:
    request, response = entry["request"], as_object(entry.get("response"))
    if exchanges := list(_over_websocket(entry, context)):
        return exchanges
    try:
        body = context.decoder.embedded(_text(as_object(request.get("postData"))))
    except BadRecordError:
        if is_inference_url(as_text(request.get("url"))):
            raise
        body = None
    record = entry | {
        "timestamp": entry["startedDateTime"],
        "response": response | {"body": _text(as_object(response.get("content")))},
    }
    exchange = exchange_of(record, body if is_request_body(body) else None, context, "HAR")
    wait_ms = dig(entry, "timings", "wait")
    if exchange.started and type(wait_ms) in (int, float) and wait_ms >= 0:
        exchange.answered = exchange.started + wait_ms / 1000
    return [exchange]


FORMAT = checked_format(
    "HAR", _read, lambda record: "startedDateTime" in record and isinstance(record.get("request"), dict)
)
