"""Bare request bodies, and the records that proxies and gateways wrap them in.

claude-trace and claude-tap write `{request: {body}, response: {body}}`; the rest vary in the names.
"""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import (
    Exchange,
    field_at,
    is_failure,
    parse_amount,
    parse_headers,
    parse_status,
    parse_time,
)
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.formats.named_fields import named_usage
from prefix_audit.captures.origin import add_origin
from prefix_audit.captures.replies import read_reply
from prefix_audit.captures.reply import Reply
from prefix_audit.dialects import is_request_body
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, without

# The names that each part goes by, in the order in which they are trusted.
_NAMES = {
    "body": ("body", "request_body", "requestBody", "body_raw", "payload", "inputBodyJson"),
    "request": ("request", "req", "proxy_server_request", "input"),
    "response": ("response", "res", "response_body", "responseBody", "output"),
    "answer": ("body", "body_raw", "sse_events", "events", "data", "outputBodyJson"),
    "time": (
        *("timestamp", "ts", "time", "start_time", "startTime", "started_at", "startedAt"),
        *("created_at", "createdAt", "@timestamp"),
    ),
    "end_time": ("end_time", "endTime", "ended_at", "completed_at", "finished_at", "logged_at"),
    "duration_ms": ("duration_ms", "durationMs", "latency_ms"),
    "status": ("status_code", "statusCode", "response_status", "status"),
    "url": ("url", "path", "endpoint"),
    "headers": ("headers", "request_headers"),
    "model": ("model", "modelId"),
    **{name: (name,) for name in ("usage", "method", "ttft_ms")},
}
_OWNER = {"team": "team", "team_id": "team", "user": "user", "user_id": "user", "key_alias": "key"}
_BESIDE_PARTS = frozenset({"upstream_base_url", "request_id", "provider", "session_id", *_OWNER})
# claude-tap's full export and some gateways put these beside the body's own fields.
_BESIDE_BODY = frozenset({"usage", "headers", "turn", "request_id", "ttft_ms"}).union(
    *(_NAMES[part] for part in ("response", "time", "end_time", "duration_ms", "status", "url"))
)
# A response alone on its line belongs to a request on another, and a row with a type may be a sum.
_NOT_A_WRAPPER = ("content", "choices", "object", "type")


class _Parts(Struct, gc=False):
    """What a record, or the request or response in it, holds under any of `_NAMES`."""

    body: Any = None
    request: Any = None
    response: Any = None
    answer: Any = None
    time: Any = None
    end_time: Any = None
    duration_ms: Any = None
    status: Any = None
    url: Any = None
    headers: Any = None
    model: Any = None
    usage: Any = None
    method: Any = None
    ttft_ms: Any = None


# The parts of a record, of its request and of its response.
_Wrapper = tuple[_Parts, _Parts, _Parts]


@lru_cache(maxsize=256)
def _names_among(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """The most trusted come last. A log repeats a few shapes."""
    return [(part, name) for part, names in _NAMES.items() for name in reversed(names) if name in keys]


def _parts(holder: Any) -> _Parts:
    parts = _Parts()
    for part, name in _names_among(tuple(holder)) if isinstance(holder, dict) else ():
        if (value := holder[name]) is not None:
            setattr(parts, part, value)
    return parts


def _unwrap(record: Json) -> _Wrapper:
    top = _parts(record)
    return top, _parts(top.request), _parts(top.response)


def read_named_fields(record: Json, context: Context) -> list[Exchange] | None:
    body = context.decoder.embedded(field_at(record, context.fields.body)) if context.fields.body else None
    return [exchange_of(record, body, context, "named fields")] if is_request_body(body) else None


def _wrapped_body(record: Json, wrapper: _Wrapper, context: Context) -> Json | None:
    top, request, _ = wrapper
    for candidate in (request.body, top.request, top.body):
        try:
            body: Json = context.decoder.embedded(candidate)
        except BadRecordError:
            # A Responses prompt may itself begin with a brace.
            if not is_request_body(record):
                raise
        else:
            if is_request_body(body):
                return body
    return None


def read(record: Json, context: Context) -> list[Exchange] | None:
    top, request, _ = wrapper = _unwrap(record)
    # First, since some gateways repeat the model and the messages beside the whole body.
    if body := _wrapped_body(record, wrapper, context):
        return [_exchange(record, wrapper, body, context, "exchanges")]
    if is_request_body(record):
        provider = ("provider",) if isinstance(record.get("provider"), str) else ()
        body = without(record, *_BESIDE_BODY.intersection(record), *provider)
        return [_exchange(record, wrapper, body, context, "request bodies")]
    call = request if as_object(top.request) else top
    is_http = (call.url or call.method) and (top.request or top.method)
    may_have_usage = context.fields.usage or top.usage or top.response
    if not is_http and (not may_have_usage or any(name in record for name in _NOT_A_WRAPPER)):
        return None
    exchange = _exchange(record, wrapper, None, context, "exchanges")
    return [exchange] if is_http or exchange.is_usage_only else None


def _reply(record: Json, wrapper: _Wrapper, context: Context) -> tuple[int | None, Reply]:
    top, _, response = wrapper
    if status := parse_status(response.status) or parse_status(top.status):
        has_failed = status >= 300
    else:
        has_failed = is_failure(response.status) or is_failure(top.status) or record.get("success") is False
    reply = read_reply(response.answer or top.response, has_failed=has_failed)
    if context.fields.usage:
        reply.usage = named_usage(record, context) or reply.usage
    if not reply.usage and (usage := top.usage or response.usage):
        reply.usage = parse_usage(as_object(context.decoder.embedded(usage)))
    if ttft_ms := top.ttft_ms or response.ttft_ms:
        reply.ttft_ms = parse_amount(ttft_ms)
    return status, reply


def _start(record: Json, wrapper: _Wrapper, context: Context) -> tuple[float | None, bool]:
    """The time, and whether it is only that of the exchange's end."""
    top, request, _ = wrapper
    if context.fields.time:
        return parse_time(field_at(record, context.fields.time)), False
    if (started := parse_time(request.time)) is not None:
        return started, False
    stamp = parse_time(top.time)
    # claude-tap, which numbers its turns, stamps a record when the response has ended.
    if stamp is not None and not ("turn" in record and "duration_ms" in record):
        return stamp, False
    ended = stamp or parse_time(top.end_time or _stamp(top.response))
    if ended is None or (duration_ms := parse_amount(top.duration_ms)) is None:
        return ended, ended is not None
    return ended - duration_ms / 1000, False


def _stamp(response: Any) -> Any:
    """Only this name: the `created_at` of a reply is the provider's time of the request."""
    return response.get("timestamp") if isinstance(response, dict) else None


def _was_sorted(record: Json, body: Json) -> bool:
    """Whether the logger sorted every key. No client writes a wrapper, a body and a message that way."""
    if len(body) < 3 or list(body) != sorted(body):
        return False
    messages = body.get("messages") or body.get("input")
    first = messages[0] if isinstance(messages, list) and messages else None
    return all(len(each) > 1 and list(each) == sorted(each) for each in (record, as_object(first)))


def exchange_of(record: Json, body: Json | None, context: Context, format: str) -> Exchange:
    return _exchange(record, _unwrap(record), body, context, format)


def _exchange(record: Json, wrapper: _Wrapper, body: Json | None, context: Context, format: str) -> Exchange:
    top, request, response = wrapper
    status, reply = _reply(record, wrapper, context)
    exchange = Exchange(context.source, format, body, reply, status=status, record=record)
    exchange.started, is_end = _start(record, wrapper, context)
    exchange.answered = parse_time(_stamp(top.response))
    exchange.url, exchange.method = as_text(request.url or top.url), as_text(request.method or top.method)
    exchange.headers = parse_headers(request.headers or top.headers)
    exchange.model = as_text(top.model or request.model or response.model or dig(response.answer, "model"))
    if not _BESIDE_PARTS.isdisjoint(record):
        exchange.url = as_text(record.get("upstream_base_url")) + exchange.url
        exchange.request_id = as_text(record.get("request_id"))
        exchange.provider = as_text(record.get("provider"))
        exchange.session = as_text(record.get("session_id"))
        if format != "request bodies":
            exchange.owner = {
                kind: record[name] for name, kind in _OWNER.items() if as_text(record.get(name))
            }
    if body is None:
        is_other = "embed" in exchange.model or exchange.method not in ("", "POST")
        has_other_body = as_object(request.body or top.body) or "input" in as_object(top.request)
        exchange.is_usage_only = bool(reply.usage) and not is_other and not has_other_body
    elif format != "request bodies" and _was_sorted(record, body):
        exchange.blind_spots = frozenset([BlindSpot.KEY_ORDER])
    if is_end:
        exchange.blind_spots |= {BlindSpot.START_TIME}
    add_origin(exchange, parse_headers(response.headers or record.get("response_headers")))
    return exchange
