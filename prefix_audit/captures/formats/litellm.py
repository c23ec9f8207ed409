"""LiteLLM's standard logging payload."""

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, parse_headers, parse_status, parse_time
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.replies import read_reply
from prefix_audit.dialects import base, openai_parts
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, present

NAME = "LiteLLM"
_ENDPOINTS = {
    "anthropic_messages": "/v1/messages",
    "completion": "/v1/chat/completions",
    "acompletion": "/v1/chat/completions",
    "responses": "/v1/responses",
    "aresponses": "/v1/responses",
}


def _body(record: Json, endpoint: str) -> Json:
    messages = record.get("messages")
    if not isinstance(messages, list) or any(
        dig(each, "content") == "redacted-by-litellm" for each in messages
    ):
        raise BadRecordError("LiteLLM logged no messages (is turn_off_message_logging set?)")
    body = as_object(record.get("model_parameters")) | {"model": record.get("model")}
    if endpoint == "/v1/messages" and body.get("tools"):
        # The messages are logged as they came in, the parameters as they went out.
        tools = openai_parts.parse_tools(base.objects(body["tools"], "tools"))
        body["tools"] = [tool.data | present(cache_control=tool.marker) for tool in tools]
    return body | {"input" if endpoint == "/v1/responses" else "messages": messages}


def read(record: Json, context: Context) -> list[Exchange] | None:
    # Spend logs have the same fields, and the whole request where the wrappers find it.
    if "call_type" not in record or "startTime" not in record or record.get("proxy_server_request"):
        return None
    endpoint = _ENDPOINTS.get(as_text(record["call_type"]))
    # An answer from LiteLLM's own response cache never reached a provider.
    if not endpoint or record.get("cache_hit"):
        return [Exchange(context.source, NAME)]
    body, error = _body(record, endpoint), as_object(record.get("error_information"))
    has_failed = record.get("status") == "failure"
    reply = read_reply(
        error.get("error_message") if has_failed else record.get("response"), has_failed=has_failed
    )
    reply.usage = reply.usage or parse_usage(as_object(dig(record, "metadata", "usage_object")))
    started, answered = parse_time(record["startTime"]), parse_time(record.get("completionStartTime"))
    if record.get("stream") and started and answered and not has_failed:
        reply.ttft_ms = round((answered - started) * 1000, 1)
    headers = parse_headers(dig(record, "metadata", "requester_custom_headers"))
    return [
        Exchange(
            context.source,
            NAME,
            body,
            reply,
            url=endpoint,
            headers=headers | present(**{"user-agent": record.get("user_agent")}),
            status=(parse_status(error.get("error_code")) or 500) if has_failed else 200,
            started=started,
            answered=answered,
            request_id=as_text(record.get("id")),
            provider=as_text(record.get("custom_llm_provider")),
            blind_spots=frozenset(
                [BlindSpot.SYSTEM_PROMPT] * (endpoint == "/v1/messages" and "system" not in body)
            ),
            record=record,
        )
    ]
