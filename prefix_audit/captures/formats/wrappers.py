"""Bare request bodies, and the records that proxies and gateways wrap them in.

claude-trace and claude-tap write `{request: {body}, response: {body}}`; the rest vary in the names.
"""

from typing import Any

from prefix_audit.captures.exchange import Exchange, field_at, parse_headers, parse_status, parse_time
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.replies import read_reply
from prefix_audit.dialects import is_request_body
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, without

_BODY = ("body", "request_body", "requestBody", "body_raw", "payload", "inputBodyJson")
_REQUEST = ("request", "req", "proxy_server_request", "input")
_RESPONSE = ("response", "res", "response_body", "responseBody", "output")
_RESPONSE_BODY = ("body", "body_raw", "sse_events", "events", "data", "outputBodyJson")
_TIME = ("timestamp", "ts", "time", "start_time", "startTime", "started_at", "created_at", "@timestamp")
_STATUS = ("status_code", "status", "statusCode", "response_status")
# A HAR gives 0 for a request that was aborted.
_FAILURES = (0, "error", "failure", "failed")
_URL = ("url", "path", "endpoint")
# claude-tap's full export and some gateways put these beside the body's own fields.
_BESIDE_BODY = frozenset(
    (*_RESPONSE, *_TIME, *_STATUS, *_URL, "usage", "headers", "turn", "duration_ms", "request_id", "ttft_ms")
)


def _first(holder: Json, names: tuple[str, ...]) -> Any:
    for name in names:
        if (value := holder.get(name)) is not None:
            return value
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
    if _first(as_object(request) or record, (*_URL, "method")) and (request or "method" in record):
        return [exchange_of(record, None, context, "exchanges")]
    return None


def exchange_of(record: Json, body: Json | None, context: Context, format: str) -> Exchange:
    request = as_object(_first(record, _REQUEST))
    raw_response = _first(record, _RESPONSE)
    response = as_object(raw_response)
    stated = [holder.get(name) for holder in (response, record) for name in _STATUS if name in holder]
    status = next(filter(None, map(parse_status, stated)), None)
    has_failed = status >= 300 if status else any(each in _FAILURES for each in stated)
    reply = read_reply(_first(response, _RESPONSE_BODY) or raw_response, has_failed=has_failed)
    fields = context.fields
    usage = field_at(record, fields.usage) if fields.usage else record.get("usage") or response.get("usage")
    if usage and (fields.usage or not reply.usage):
        reply.usage = parse_usage(as_object(context.decoder.embedded(usage)))
    if (
        isinstance(ttft_ms := record.get("ttft_ms", response.get("ttft_ms")), int | float)
        and 0 <= ttft_ms < 1e9
    ):
        reply.ttft_ms = float(ttft_ms)
    started = (
        field_at(record, fields.time) if fields.time else _first(request, _TIME) or _first(record, _TIME)
    )
    response_headers = parse_headers(response.get("headers"))
    return Exchange(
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
        started=parse_time(started),
        answered=parse_time(response.get("timestamp")),
        request_id=as_text(
            _first(response_headers, ("request-id", "x-request-id")) or record.get("request_id")
        ),
        provider=as_text(record.get("provider")),
        server=as_text(response_headers.get("server")),
        model=as_text(record.get("model") or record.get("modelId") or dig(response, "body", "model")),
        record=record,
    )
