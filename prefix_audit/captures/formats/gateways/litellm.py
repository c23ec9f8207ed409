"""LiteLLM's standard logging payload, and the rows of its spend logs."""

import re

from msgspec import structs

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import parse_headers, parse_status, session_in
from prefix_audit.captures.formats.base import Context
from prefix_audit.captures.formats.gateways.layout import (
    Layout,
    assemble,
    at,
    is_true,
    parsed,
    text_at,
    whole,
)
from prefix_audit.captures.origin import LITELLM
from prefix_audit.dialects import base, openai_parts
from prefix_audit.jsonio import Json, as_object, present

_MESSAGES, _CHAT, _RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
ENDPOINTS = {
    "anthropic_messages": _MESSAGES,
    "aanthropic_messages": _MESSAGES,
    "completion": _CHAT,
    "acompletion": _CHAT,
    "responses": _RESPONSES,
    "aresponses": _RESPONSES,
}
_OTHER_INFERENCE = re.compile(r"pass_?through|generate_content|text_completion")
# What the proxy adds to the request that it stores.
_PROXY_FIELDS = ("litellm_", "drop_params", "proxy_server_request", "secret_fields", "provider_specific_")


def _endpoint(record: Json) -> str:
    return ENDPOINTS.get(text_at(record, "call_type"), "")


def _is_inference(record: Json) -> bool:
    # A call that failed early has no type.
    call_type = text_at(record, "call_type")
    is_call = not call_type or call_type in ENDPOINTS or bool(_OTHER_INFERENCE.search(call_type))
    return is_call and not is_true(record.get("cache_hit"))


def _status(record: Json) -> object:
    if record.get("status") != "failure":
        return 200
    code = parse_status(at(record, "error_information.error_code metadata.error_information.error_code"))
    return code if code and code >= 400 else 500


def _payload_body(record: Json, context: Context) -> Json | None:
    endpoint, messages = _endpoint(record), whole(record.get("messages"))
    settings, model = as_object(parsed(record.get("model_parameters"))), text_at(record, "model")
    if endpoint == _RESPONSES:
        return settings | {"model": model, "input": messages} if isinstance(messages, list) else None
    if endpoint == _MESSAGES and settings.get("tools"):
        # The messages are logged as they came in, the parameters as they went out.
        tools = openai_parts.parse_tools(base.objects(settings["tools"], "tools"))
        settings = settings | {"tools": [tool.data | present(cache_control=tool.marker) for tool in tools]}
    return assemble(model, messages, settings, endpoint) if endpoint else None


def _stored_body(record: Json, context: Context) -> Json | None:
    request = as_object(context.decoder.embedded(record.get("proxy_server_request")))
    request = as_object(request.get("body")) or request
    body = {name: value for name, value in request.items() if not name.startswith(_PROXY_FIELDS)}
    if any(name.startswith("user_api_key") for name in as_object(body.get("metadata"))):
        body["metadata"] = as_object(body["metadata"].get("requester_metadata"))
    # The request names a group of deployments; the row names the model.
    return body | present(model=at(record, "model"))


def _headers(record: Json) -> Json:
    headers = at(
        record,
        "proxy_server_request.litellm_metadata.headers proxy_server_request.metadata.headers "
        "proxy_server_request.headers metadata.requester_custom_headers",
    )
    return parse_headers(headers) | present(**{"user-agent": at(record, "user_agent metadata.user_agent")})


def _spend_session(record: Json) -> str:
    """LiteLLM makes up a session id for each request that has none. Only a stored request tells which."""
    named = "proxy_server_request.litellm_session_id proxy_server_request.metadata.session_id"
    stated = text_at(record, named if at(record, "proxy_server_request") else "session_id")
    return session_in(text_at(record, "end_user")) or stated


PAYLOAD = Layout(
    name=LITELLM,
    gateway=LITELLM,
    is_mine=lambda record: "call_type" in record and "startTime" in record,
    is_inference=_is_inference,
    rebuild=_payload_body,
    may_omit_system=lambda record: _endpoint(record) != _CHAT,
    response="response",
    usage="metadata.usage_object",
    total_input="prompt_tokens",
    cache_read="metadata.additional_usage_values.cache_read_input_tokens "
    "metadata.additional_usage_values.prompt_tokens_details.cached_tokens",
    cache_write="metadata.additional_usage_values.cache_creation_input_tokens",
    output="completion_tokens",
    usd="response_cost spend",
    status=_status,
    error="error_information.error_message metadata.error_information.error_message error_str",
    started="startTime",
    # Without a stream, LiteLLM gives the end as the first token's time.
    first_token_at=lambda record: (
        None
        if record.get("completionStartTime") == record.get("endTime")
        else record.get("completionStartTime")
    ),
    url=_endpoint,
    headers=_headers,
    model="model",
    provider="custom_llm_provider",
    request_id="id request_id",
    reply_id="id request_id",
    session=lambda record: session_in(text_at(record, "end_user")) or text_at(record, "session_id"),
    route=("model_id api_base",),
    team="metadata.user_api_key_team_alias metadata.user_api_key_team_id team_id",
    user="metadata.user_api_key_user_id user",
    project="metadata.user_api_key_project_alias metadata.user_api_key_project_id",
    key_alias="metadata.user_api_key_alias",
    key_hash="metadata.user_api_key_hash api_key",
    note="Unless LiteLLM is recent, its payload omits the system prompt of a Messages or Responses call: "
    "its tokens then count as overhead, and a change in it cannot be seen.",
    sticky_setting='In LiteLLM, set router_settings.optional_pre_call_checks: ["session_affinity"].',
)
SPEND = structs.replace(
    PAYLOAD,
    name="LiteLLM spend logs",
    is_mine=lambda record: (
        "call_type" in record
        and "startTime" in record
        and ("spend" in record or "proxy_server_request" in record)
    ),
    rebuild=_stored_body,
    may_omit_system=lambda record: False,
    session=_spend_session,
    # Postgres stores the request as jsonb.
    blind_spots=frozenset([BlindSpot.KEY_ORDER]),
    note="LiteLLM's spend logs truncate long strings, unless MAX_STRING_LENGTH_PROMPT_IN_DB is raised, and "
    "its database reorders keys. They hold requests only under store_prompts_in_spend_logs.",
)
