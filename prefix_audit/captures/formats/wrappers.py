"""Bare request bodies, and the records that proxies and gateways wrap them in.

claude-trace and claude-tap write `{request: {body}, response: {body}}`; the rest vary in the names.
"""

from typing import Any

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

_BODY = ("body", "request_body", "requestBody", "body_raw", "payload", "inputBodyJson")
_REQUEST = ("request", "req", "proxy_server_request", "input")
_RESPONSE = ("response", "res", "response_body", "responseBody", "output")
_RESPONSE_BODY = ("body", "body_raw", "sse_events", "events", "data", "outputBodyJson")
_TIME = (
    *("timestamp", "ts", "time", "start_time", "startTime", "started_at", "startedAt"),
    *("created_at", "createdAt", "@timestamp"),
)
_END_TIME = ("end_time", "endTime", "ended_at", "completed_at", "finished_at", "logged_at")
_DURATION_MS = ("duration_ms", "durationMs", "latency_ms")
_STATUS = ("status_code", "status", "statusCode", "response_status")
_URL = ("url", "path", "endpoint")
_REQUEST_ID_HEADERS = (
    "request-id",
    "helicone-id",
    "x-request-id",
    "x-amzn-requestid",
    "llm_provider-request-id",
)
_OWNER = {"team": "team", "team_id": "team", "user": "user", "user_id": "user", "key_alias": "key"}
# claude-tap's full export and some gateways put these beside the body's own fields.
_BESIDE_BODY = frozenset(
    (
        *_RESPONSE,
        *_TIME,
        *_END_TIME,
        *_DURATION_MS,
        *_STATUS,
        *_URL,
        "usage",
        "headers",
        "turn",
        "request_id",
        "ttft_ms",
    )
)
# A response alone on its line belongs to a request on another, and a row with a type may be a sum.
_NOT_A_WRAPPER = ("content", "choices", "object", "type")


def _first(holder: Json, names: tuple[str, ...]) -> Any:
    for name in names:
        if name in holder and holder[name] is not None:
            return holder[name]
    return None


def read_named_fields(record: Json, context: Context) -> list[Exchange] | None:
    body = context.decoder.embedded(field_at(record, context.fields.body)) if context.fields.body else None
    return [exchange_of(record, body, context, "named fields")] if is_request_body(body) else None


def _wrapped_body(record: Json, context: Context) -> Json | None:
    request = _first(record, _REQUEST)
    for candidate in (_first(as_object(request), _BODY), request, _first(record, _BODY)):
        try:
            if is_request_body(body := context.decoder.embedded(candidate)):
                return as_object(body)
        except BadRecordError:
            # A Responses prompt may itself begin with a brace.
            if not is_request_body(record):
                raise
    return None


def read(record: Json, context: Context) -> list[Exchange] | None:
    # First, since some gateways repeat the model and the messages beside the whole body.
    if body := _wrapped_body(record, context):
        return [exchange_of(record, body, context, "exchanges")]
    if is_request_body(record):
        provider = ("provider",) if isinstance(record.get("provider"), str) else ()
        body = without(record, *_BESIDE_BODY.intersection(record), *provider)
        return [exchange_of(record, body, context, "request bodies")]
    request = _first(record, _REQUEST)
    is_http = _first(as_object(request) or record, (*_URL, "method")) and (request or "method" in record)
    may_have_usage = context.fields.usage or "usage" in record or _first(record, _RESPONSE)
    if not is_http and (not may_have_usage or any(name in record for name in _NOT_A_WRAPPER)):
        return None
    exchange = exchange_of(record, None, context, "exchanges")
    return [exchange] if is_http or exchange.is_usage_only else None


def _reply(record: Json, response: Json, context: Context) -> tuple[int | None, Reply]:
    stated = [holder[name] for holder in (response, record) for name in _STATUS if name in holder]
    status = next(filter(None, map(parse_status, stated)), None)
    has_failed = status >= 300 if status else any(map(is_failure, stated)) or record.get("success") is False
    reply = read_reply(_first(response, _RESPONSE_BODY) or _first(record, _RESPONSE), has_failed=has_failed)
    reply.usage = named_usage(record, context) or reply.usage
    if not reply.usage and (usage := record.get("usage") or response.get("usage")):
        reply.usage = parse_usage(as_object(context.decoder.embedded(usage)))
    if (ttft_ms := parse_amount(record.get("ttft_ms", response.get("ttft_ms")))) is not None:
        reply.ttft_ms = ttft_ms
    return status, reply


def _start(record: Json, request: Json, response: Json, context: Context) -> tuple[float | None, bool]:
    """The time, and whether it is only that of the exchange's end."""
    if context.fields.time:
        return parse_time(field_at(record, context.fields.time)), False
    if (started := parse_time(_first(request, _TIME))) is not None:
        return started, False
    stamp = parse_time(_first(record, _TIME))
    # claude-tap, which numbers its turns, stamps a record when the response has ended.
    if stamp is not None and not ("turn" in record and "duration_ms" in record):
        return stamp, False
    ended = stamp or parse_time(_first(record, _END_TIME) or response.get("timestamp"))
    duration_ms = parse_amount(_first(record, _DURATION_MS))
    if ended is None or duration_ms is None:
        return ended, ended is not None
    return ended - duration_ms / 1000, False


def _was_sorted(record: Json, body: Json) -> bool:
    """Whether the logger sorted every key. No client writes a wrapper, a body and a message that way."""
    if len(body) < 3 or list(body) != sorted(body):
        return False
    messages = body.get("messages") or body.get("input")
    first = messages[0] if isinstance(messages, list) and messages else None
    return all(len(each) > 1 and list(each) == sorted(each) for each in (record, as_object(first)))


def _has_other_body(record: Json, request: Json) -> bool:
    return bool(as_object(_first(request, _BODY) or _first(record, _BODY))) or "input" in request


def exchange_of(record: Json, body: Json | None, context: Context, format: str) -> Exchange:
    request, response = as_object(_first(record, _REQUEST)), as_object(_first(record, _RESPONSE))
    status, reply = _reply(record, response, context)
    started, is_end = _start(record, request, response, context)
    response_headers = parse_headers(response.get("headers") or record.get("response_headers"))
    request_id = _first(response_headers, _REQUEST_ID_HEADERS) or record.get("request_id")
    exchange = Exchange(
        context.source,
        format,
        body,
        reply,
        url=as_text(record.get("upstream_base_url")) + as_text(_first(request, _URL) or _first(record, _URL)),
        headers=parse_headers(
            request.get("headers") or record.get("headers") or record.get("request_headers")
        ),
        method=as_text(request.get("method") or record.get("method")),
        status=status,
        started=started,
        answered=parse_time(response.get("timestamp")),
        # LiteLLM's logs know a call by its reply's id, and by its own only when there was no reply.
        request_id=as_text(request_id or (None if reply.id else response_headers.get("x-litellm-call-id"))),
        provider=as_text(record.get("provider")),
        server=as_text(response_headers.get("server")),
        model=as_text(
            record.get("model")
            or record.get("modelId")
            or request.get("model")
            or response.get("model")
            or dig(response, "body", "model")
        ),
        session=as_text(record.get("session_id")),
        record=record,
    )
    if body is None:
        is_other = "embed" in exchange.model or exchange.method not in ("", "POST")
        exchange.is_usage_only = bool(reply.usage) and not is_other and not _has_other_body(record, request)
    if format != "request bodies":
        exchange.owner = {kind: record[name] for name, kind in _OWNER.items() if as_text(record.get(name))}
        if body and _was_sorted(record, body):
            exchange.blind_spots = frozenset([BlindSpot.KEY_ORDER])
    if is_end:
        exchange.blind_spots |= {BlindSpot.START_TIME}
    add_origin(exchange, response_headers)
    return exchange
