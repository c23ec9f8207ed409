"""Read what a response says of itself, whether it is JSON, server-sent events or an AWS event stream."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from msgspec import structs

from prefix_audit.captures.reply import Reply
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without

_ID = re.compile(r'"id": ?"([^"\\]+)"')
_CALL_ID = re.compile(r'"((?:toolu|call|tooluse)_[\w-]{6,})"')
# The few events of a stream that are worth parsing. Quotes in a model's text are escaped, so it cannot match.
_TELLING_EVENT = re.compile(
    r'"(?:(?:usage|usageMetadata|timings|trigger)": ?\{|error": ?[{"]|prompt_eval_count"'
    r'|type": ?"(?:error|response\.failed)")'
)
_AWS_CHUNK = re.compile(r'\{"bytes":"([A-Za-z0-9+/=]+)"')
_AWS_USAGE = re.compile(r'"usage":\{(?:[^{}]|\{[^{}]*\})*\}')
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_SERVER_CALL = re.compile(rf'"type": ?"(?:{"|".join(_SERVER_CALLS)})"')
_LLAMA_CPP_BUILD = re.compile(r"b\d+-[0-9a-f]{7,}")
# Only vLLM gives a Messages reply such an id. llama-server's has 32 letters and digits.
_VLLM_MESSAGE_ID = re.compile(r"chatcmpl-[0-9a-f]{16}")
# A reply with none of these shows no reason for a miss, no route and no engine.
_RARE_FIELDS = frozenset(
    (
        "diagnostics",
        "prompt_cache_diagnostics",
        "provider",
        "system_fingerprint",
        "choices",
        "timings",
        "prompt_eval_count",
        "done_reason",
    )
)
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
    if not isinstance(response, dict):
        events = response if isinstance(response, list) else ()
        return _from_events([as_object(dig(event, "data") or event) for event in events])
    if "input_tokens" in response and "output_tokens" not in response:
        return Reply(is_count=True)
    message = _holder(response)
    return _reply(message, _usage_in(response, message), _error(response, message))


def miss_reason(message: Json) -> str:
    """Why the cache missed, in the words of an Anthropic message or an OpenAI response; else empty."""
    return as_text(
        dig(message, "diagnostics", "cache_miss_reason", "type")
        or dig(message, "prompt_cache_diagnostics", "reason")
    )


def _from_events(events: list[Json]) -> Reply:
    """What a stream reported before it failed is kept."""
    message: Json = {}
    usage: Json = {}
    blocks: list[Any] = []
    first_id = error = None
    for event in events:
        holder = _holder(event)
        first_id, error = first_id or holder.get("id"), _error(event, holder) or error
        # Later events are cumulative: they overwrite, and a null leaves the earlier figure.
        message |= present(**holder) | present(stop_details=dig(event, "delta", "stop_details"))
        recorded = present(**_usage_in(event, holder))
        if not any(value for key, value in recorded.items() if "input" in key):
            # Some gateways close a stream with zeros where they mean null.
            recorded = without(recorded, *(key for key in usage if "input" in key))
        usage |= recorded
        blocks += [event["content_block"]] if "content_block" in event else _blocks(holder)
    return _reply(message | {"id": first_id, "content": blocks}, usage, error)


def _reply(message: Json, usage: Json, error: Any) -> Reply:
    reply = Reply(as_text(message.get("id") or message.get("responseId")), parse_usage(usage, message))
    if error:
        reply.has_failed, reply.error = True, str(error)[:_LONGEST_ERROR]
    for block in _blocks(message):
        if not isinstance(block, dict) or block.get("type") == "text":
            continue
        if block.get("type") in _SERVER_CALLS:
            _note_server_tools(reply)
        if (call_id := _call_id(block)) and call_id not in reply.call_ids:
            reply.call_ids += (call_id,)
    if "content" in message and _VLLM_MESSAGE_ID.fullmatch(as_text(message.get("id"))):
        reply.engine = "vllm"
    if not _RARE_FIELDS.isdisjoint(message):
        reply.miss_reason, reply.engine = miss_reason(message), reply.engine or _engine(message)
        reply.route = as_text(message.get("provider"))
        if type(prefill_ms := dig(usage, "timings", "prompt_ms")) in (int, float):
            reply.ttft_ms = float(prefill_ms)
    return reply


def _holder(event: Json) -> Json:
    """The message or response that an event wraps, or else the event itself."""
    if "usage" in event or "model" in event:
        return event
    return as_object(event.get("message") or event.get("response") or event.get("metadata")) or event


def _error(event: Json, holder: Json) -> Any:
    if event.get("type") in ("error", "response.failed") or holder.get("status") == "failed":
        return holder.get("error") or event
    # AWS's SDKs give an exception as an event with one key, such as `throttlingException`.
    is_exception = len(event) == 1 and next(iter(event)).endswith("Exception")
    return event if is_exception else holder.get("error")


def _usage_in(event: Json, holder: Json) -> Json:
    if "prompt_eval_count" in event:
        return event
    usage = as_object(holder.get("usage") or holder.get("usageMetadata"))
    return usage | {"timings": event["timings"]} if "timings" in event else usage


def _first(items: Any) -> Json:
    return as_object(items[0]) if isinstance(items, list) and items else {}


def _blocks(holder: Json) -> list[Any]:
    """The parts of the answer, in any dialect. Tool calls are among them."""
    if isinstance(content := holder.get("content"), list):
        return content
    choice, output = _first(holder.get("choices")), holder.get("output")
    places = (
        dig(choice.get("message") or choice.get("delta"), "tool_calls"),
        dig(output, "message", "content") or output,
        dig(_first(holder.get("candidates")), "content", "parts"),
    )
    return [block for place in places if isinstance(place, list) for block in place]


def _call_id(block: Json) -> str:
    if block.get("type") == "tool_use" or "function" in block:
        return as_text(block.get("id"))
    return as_text(
        block.get("call_id") or dig(block, "toolUse", "toolUseId") or dig(block, "functionCall", "id")
    )


def _engine(message: Json) -> str:
    fingerprint = as_text(message.get("system_fingerprint"))
    if fingerprint.startswith("vllm"):
        return "vllm"
    if fingerprint == "fp_ollama" or "prompt_eval_count" in message or "done_reason" in message:
        return "ollama"
    if _LLAMA_CPP_BUILD.fullmatch(fingerprint) or dig(message, "timings", "prompt_n") is not None:
        return "llama.cpp"
    return "sglang" if "matched_stop" in _first(message.get("choices")) else ""


def _note_server_tools(reply: Reply) -> None:
    if reply.usage:
        reply.usage = structs.replace(reply.usage, has_several_passes=True)


def _from_stream(text: str) -> Reply:
    # An error event need not hold JSON. AWS names an exception in a binary header, after its type byte.
    failed_at = max(("\n" + text).find("\nevent: error"), text.find(":exception-type\x07"))
    error = text[failed_at : failed_at + _LONGEST_ERROR] if failed_at >= 0 else ""
    if ":event-type\x07" in text or (":event-type" in text and "data:" not in text):
        text = "\n".join(_aws_events(text))
    # Without usage, the first event still names the route and the engine.
    reply = _from_events(list(_telling_events(text)) or [_event_at(text, text.find("{"))[0]])
    if error:
        reply.has_failed, reply.error = True, reply.error or error
    if not reply.id and (found := _ID.search(text, 0, 1000)):
        reply.id = found[1]
    if not reply.call_ids and (call := _CALL_ID.search(text)):
        reply.call_ids = (call[1],)
    if "_tool_use" in text and _SERVER_CALL.search(text):
        _note_server_tools(reply)
    return reply


def _telling_events(text: str) -> Iterator[Json]:
    end = 0
    while found := _TELLING_EVENT.search(text, end):
        event, end = _event_at(text, found.start())
        yield event


def _event_at(text: str, position: int) -> tuple[Json, int]:
    """The event on the line that holds `position`, empty if it is cut off, and where that line ends."""
    start = text.find("{", text.rfind("\n", 0, position) + 1)
    end = text.find("\n", position) + 1 or len(text)
    try:
        return as_object(orjson.loads(text[start:end])), end
    except orjson.JSONDecodeError:
        return {}, end


def _aws_events(text: str) -> Iterator[str]:
    """Loggers save this binary stream as text, which ruins its frames and spares their payloads."""
    for chunk in _AWS_CHUNK.findall(text):
        with suppress(ValueError):
            yield base64.b64decode(chunk).decode()
    yield from (f"{{{usage}}}" for usage in _AWS_USAGE.findall(text))
