"""Find usage and ids in a response, whether it is JSON, server-sent events or an AWS event stream."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from msgspec import structs

from prefix_audit.captures.reply import Reply
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.jsonio import Json, as_object, as_text, dig, present

_ID = re.compile(r'"id": ?"([^"\\]+)"')
_CALL_ID = re.compile(r'"((?:toolu|call|tooluse)_[\w-]{6,})"')
_USAGE = re.compile(r'"(?:usage|usageMetadata|timings)": ?\{')
_AWS_CHUNK = re.compile(r'\{"bytes":"([A-Za-z0-9+/=]+)"')
_AWS_USAGE = re.compile(r'"usage":\{(?:[^{}]|\{[^{}]*\})*\}')
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_SERVER_CALL = re.compile(rf'"type": ?"(?:{"|".join(_SERVER_CALLS)})"')
_LONGEST_ERROR = 2000


def read_reply(response: Any, *, has_failed: bool = False) -> Reply:
    if has_failed:
        return Reply(has_failed=True, error=str(response)[:_LONGEST_ERROR])
    if isinstance(response, str):
        if not response.lstrip().startswith(("{", "[")):
            return _from_stream(response)
        try:
            response = orjson.loads(response)
        except orjson.JSONDecodeError:
            return _from_stream(response)
    if isinstance(response, list):
        return _from_events([as_object(dig(event, "data") or event) for event in response])
    if not isinstance(response, dict):
        return Reply()
    if response.get("error") and not response.get("usage"):
        return read_reply(response, has_failed=True)
    if "input_tokens" in response and "output_tokens" not in response:
        return Reply(is_count=True)
    reply = _from_events([response])
    content = response.get("content")
    if isinstance(content, list):
        reply.call_ids = tuple(as_text(each.get("id")) for each in content if dig(each, "type") == "tool_use")
        _note_server_tools(reply, any(dig(each, "type") in _SERVER_CALLS for each in content))
    return reply


def _note_server_tools(reply: Reply, were_called: bool) -> None:
    if were_called and reply.usage:
        reply.usage = structs.replace(reply.usage, has_several_passes=True)


def _from_events(events: list[Json]) -> Reply:
    reply = Reply()
    usage: Json = {}
    for event in events:
        holder = (
            event
            if "usage" in event
            else event.get("message") or event.get("response") or event.get("metadata")
        )
        holder = as_object(holder) or event
        reply.id = reply.id or as_text(holder.get("id"))
        # Later events are cumulative: they overwrite, and a null leaves the earlier figure.
        recorded = as_object(holder.get("usage") or event.get("usageMetadata"))
        if not any(value for key, value in recorded.items() if "input" in key):
            # Some gateways close a stream with zeros where they mean null.
            recorded = {
                key: value for key, value in recorded.items() if "input" not in key or key not in usage
            }
        usage |= present(**recorded)
        usage |= present(timings=event.get("timings"))
        if "prompt_eval_count" in event:
            usage |= event
    reply.usage = parse_usage(usage) if usage else None
    if type(prefill_ms := dig(usage, "timings", "prompt_ms")) in (int, float):
        reply.ttft_ms = float(prefill_ms)
    return reply


def _from_stream(text: str) -> Reply:
    if text.lstrip().startswith(("event: error", 'data: {"error"', 'data: {"type":"error"')):
        # The stream opened with a 200 and then gave nothing but an error.
        return read_reply(text, has_failed=True)
    if ":event-type" in text:
        text = "\n".join(_aws_events(text))
    reply = _from_events(list(_usage_events(text)))
    if not reply.id and (found := _ID.search(text, 0, 1000)):
        reply.id = found[1]
    reply.call_ids = (call[1],) if (call := _CALL_ID.search(text)) else ()
    _note_server_tools(reply, "_tool_use" in text and bool(_SERVER_CALL.search(text)))
    return reply


def _usage_events(text: str) -> Iterator[Json]:
    """Only the few events that carry usage are parsed. One that is cut off is passed over."""
    end = 0
    while found := _USAGE.search(text, end):
        start = text.find("{", text.rfind("\n", 0, found.start()) + 1)
        end = text.find("\n", found.end()) + 1 or len(text)
        with suppress(orjson.JSONDecodeError):
            yield as_object(orjson.loads(text[start:end]))


def _aws_events(text: str) -> Iterator[str]:
    """Loggers save this binary stream as text, which ruins its frames and spares their payloads."""
    for chunk in _AWS_CHUNK.findall(text):
        with suppress(ValueError):
            yield base64.b64decode(chunk).decode()
    yield from (f"{{{usage}}}" for usage in _AWS_USAGE.findall(text))
