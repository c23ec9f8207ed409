"""The exports of Bifrost, Helicone, Langfuse and OpenRouter."""

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import parse_amount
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
from prefix_audit.captures.origin import HELICONE, OPENROUTER
from prefix_audit.dialects import is_inference_url
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.jsonio import Json, as_object, present

_BIFROST_CALLS = ("chat", "text", "responses", "passthrough")
_HELICONE_CANCELLED = "-3"
_LANGFUSE_TYPES = [
    "GENERATION",
    "SPAN",
    "EVENT",
    "AGENT",
    "TOOL",
    "CHAIN",
    "RETRIEVER",
    "EVALUATOR",
    "EMBEDDING",
    "GUARDRAIL",
]
_LANGFUSE_MODEL = "provided_model_name providedModelName model"


def _bifrost_status(record: Json) -> object:
    return at(record, "error_details.status_code status") if record.get("status") == "error" else 200


def _helicone_is_inference(record: Json) -> bool:
    url = text_at(record, "target_url request_path")
    # Where its own cache did not answer, the reference is a UUID of zeros.
    is_cached = text_at(record, "cache_reference_id").strip("0-")
    return not is_cached and (is_inference_url(url) or bool(parse_amount(record.get("completion_tokens"))))


def _langfuse_is_mine(record: Json) -> bool:
    if "trace_id" not in record and "traceId" not in record:
        # The row of a trace repeats the input of its generations.
        return "bookmarked" in record and "input" in record
    is_score = "data_type" in record and "observation_id" in record
    return is_score or (
        text_at(record, "type") in _LANGFUSE_TYPES and bool(at(record, "start_time startTime"))
    )


def _langfuse_body(record: Json, context: Context) -> Json | None:
    logged = whole(record.get("input"))
    request = as_object(logged) or {"messages": logged}
    if "model" in request:
        return request
    settings = present(system=request.get("system"), tools=request.get("tools"))
    return assemble(text_at(record, _LANGFUSE_MODEL), request.get("messages"), settings)


def _langfuse_usage(record: Json) -> Json:
    """Integrations differ in which cached tokens `input` includes, and most count them once in `total`."""
    usage = as_object(parsed(at(record, "usage_details usageDetails usage")))
    output = sum(parse_amount(count) or 0 for name, count in usage.items() if name.startswith("output"))
    prompt, counts = (parse_amount(usage.get("total")) or 0) - output, parse_usage(usage)
    cached = (counts.read or 0) + (counts.write or 0) if counts else 0
    return usage | {"prompt_tokens": prompt} if prompt > 0 and prompt >= cached else usage


def _openrouter_usd(record: Json) -> float | None:
    """With the user's own provider key, the total is only OpenRouter's fee."""
    total = parse_amount(at(record, "cost_total total_cost"))
    return None if total is None else total + (parse_amount(record.get("byok_usage_inference")) or 0)


LAYOUTS = (
    Layout(
        name="Bifrost",
        gateway="Bifrost",
        is_mine=lambda record: "selected_key_id" in record and "provider" in record,
        is_inference=lambda record: (
            text_at(record, "object object_type").startswith(_BIFROST_CALLS)
            and record.get("status") != "processing"
            and not is_true(at(record, "cache_debug.cache_hit"))
        ),
        # Not `input_history`: that is Bifrost's own translation, and may be only the last message.
        body="raw_request passthrough_request_body",
        response="raw_response passthrough_response_body",
        usage="token_usage",
        usd="cost",
        status=_bifrost_status,
        error="error_details.error.message",
        started="timestamp",
        model="model",
        provider="provider",
        request_id="id",
        session="session_id",
        route=("provider", "selected_key_name selected_key_id"),
        team="team_name team_id",
        user="user_name user_id",
        project="project_name project_id",
        key_alias="virtual_key_name virtual_key_id",
        sticky_setting="Have clients send Bifrost an x-bf-session-id header; recent versions also take "
        "Claude Code's own session header.",
    ),
    Layout(
        name=HELICONE,
        gateway=HELICONE,
        is_mine=lambda record: "request_created_at" in record and "response_status" in record,
        is_inference=_helicone_is_inference,
        body="request_body",
        response="response_body",
        # This count leaves out cached tokens, so it says nothing in the CSV, which has no column for them.
        uncached_input=lambda record: (
            at(record, "prompt_tokens") if "prompt_cache_read_tokens" in record else None
        ),
        cache_read="prompt_cache_read_tokens",
        cache_write="prompt_cache_write_tokens",
        output="completion_tokens",
        usd="costUSD cost_usd cost",
        # A stream that the client left is billed all the same.
        status=lambda record: (
            200 if text_at(record, "response_status") == _HELICONE_CANCELLED else record["response_status"]
        ),
        started="request_created_at",
        first_token_ms="time_to_first_token",
        url="target_url request_path",
        model="response_model model request_model",
        provider="provider",
        request_id="request_id response_id",
        session="request_properties.Helicone-Session-Id request_properties.helicone-session-id",
        route=("provider",),
        user="request_user_id",
    ),
    Layout(
        name="Langfuse",
        is_mine=_langfuse_is_mine,
        is_inference=lambda record: (
            record.get("type") == "GENERATION" and "embed" not in text_at(record, _LANGFUSE_MODEL)
        ),
        rebuild=_langfuse_body,
        usage=_langfuse_usage,
        usd="total_cost totalCost calculatedTotalCost cost_details.total costDetails.total",
        status="level",
        error="status_message statusMessage",
        started="start_time startTime",
        first_token_at="completion_start_time completionStartTime",
        model=_LANGFUSE_MODEL,
        request_id="id",
        session="session_id sessionId",
        route=("metadata.hidden_params.model_id metadata.model_info.id metadata.api_base",),
        team="metadata.user_api_key_team_alias",
        user="user_id userId",
        project="project_id projectId",
        key_alias="metadata.user_api_key_alias",
        blind_spots=frozenset([BlindSpot.KEY_ORDER]),
        may_omit_system=lambda record: True,
        may_omit_markers=lambda record: True,
        note="Langfuse holds what the application traced, not what it sent: it often omits the system "
        "prompt, the tools or the cache markers.",
    ),
    Layout(
        name=OPENROUTER,
        gateway=OPENROUTER,
        inside=("data",),
        is_mine=lambda record: "tokens_prompt" in record and "provider_name" in record,
        total_input="native_tokens_prompt tokens_prompt",
        cache_read="native_tokens_cached tokens_cached",
        output="native_tokens_completion tokens_completion",
        usd=_openrouter_usd,
        # A call that failed has a row with no tokens.
        status=lambda record: "failed" if record["tokens_prompt"] in (None, 0, "0") else 200,
        started="created_at",
        first_token_ms="time_to_first_token_ms",
        model="model_permaslug model",
        provider=lambda record: "openrouter",
        request_id="generation_id id",
        reply_id="generation_id id",
        session="session_id",
        route=("provider_name",),
        user="user external_user",
        project="app_name",
        key_alias="api_key_name",
        note="OpenRouter's export has no requests and no cache writes, so a write is priced as plain input.",
        sticky_setting="Send OpenRouter a session_id, and no provider.order, which turns stickiness off.",
    ),
)
