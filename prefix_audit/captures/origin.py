"""What the headers of a plain HTTP capture show: its id, route and key, and the side of a gateway."""

import hashlib
import re
from functools import lru_cache

from prefix_audit.captures.exchange import CREDENTIAL, Exchange, parse_amount
from prefix_audit.jsonio import Json, as_text

# The names of these gateways' own formats.
LITELLM, HELICONE, OPENROUTER = "LiteLLM", "Helicone", "OpenRouter"
_GATEWAY_BY_RESPONSE_HEADER = {
    "x-litellm-call-id": LITELLM,
    "x-litellm-model-id": LITELLM,
    "helicone-id": HELICONE,
}
_ACCOUNT_HEADERS = (
    "anthropic-organization-id",
    "anthropic-workspace-id",
    "openai-organization",
    "openai-project",
    "x-ms-region",
)
_ROUTE_HEADERS = frozenset({*_GATEWAY_BY_RESPONSE_HEADER, *_ACCOUNT_HEADERS, "x-litellm-response-cost"})
_REQUEST_ID_HEADERS = (
    "request-id",
    "helicone-id",
    "x-request-id",
    "x-amzn-requestid",
    "llm_provider-request-id",
)
_CREDENTIAL_HEADERS = ("x-api-key", "authorization", "api-key", "x-goog-api-key")
# Signatures and short-lived tokens change while the account stays, and a blanked value names none.
_NAMES_NO_ACCOUNT = re.compile(
    r"AWS4-|eyJ|ya29\.|sk-ant-oat|bedrock-api-key-|\W*$|.*(?i:redact|scrub|filter)"
)


@lru_cache(maxsize=1024)
def _marked(credential: str) -> str:
    """Hashed as LiteLLM's logs hash a key, so that a key is one owner in both."""
    key = credential.removeprefix("Bearer").strip()
    if _NAMES_NO_ACCOUNT.match(key):
        return ""
    return CREDENTIAL + hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _key(headers: Json) -> str:
    for name in _CREDENTIAL_HEADERS:
        if name in headers and (key := _marked(as_text(headers[name]))):
            return key
    return ""


def _request_id(exchange: Exchange, response_headers: Json) -> str:
    for name in _REQUEST_ID_HEADERS:
        if value := response_headers.get(name):
            return as_text(value)
    # LiteLLM's logs know a call by its reply's id, and by its own only when there was no reply.
    return exchange.request_id or (
        "" if exchange.reply.id else as_text(response_headers.get("x-litellm-call-id"))
    )


def add_origin(exchange: Exchange, response_headers: Json) -> None:
    key, account = _key(exchange.headers), ""
    exchange.request_id = _request_id(exchange, response_headers)
    exchange.server = as_text(response_headers.get("server"))
    if not _ROUTE_HEADERS.isdisjoint(response_headers):
        names = (name for header, name in _GATEWAY_BY_RESPONSE_HEADER.items() if header in response_headers)
        exchange.gateway = next(names, "")
        account = as_text(response_headers.get("x-litellm-model-id")) or " ".join(
            as_text(response_headers[name]) for name in _ACCOUNT_HEADERS if response_headers.get(name)
        )
        if (usd := parse_amount(response_headers.get("x-litellm-response-cost"))) is not None:
            exchange.stated_usd = usd
    if "//openrouter.ai/" in exchange.url:
        exchange.gateway = OPENROUTER
    if as_text(exchange.headers.get("user-agent")).startswith("litellm/") and exchange.gateway != LITELLM:
        exchange.side, exchange.gateway = "upstream", LITELLM
    elif exchange.gateway:
        exchange.side = "client"
    # A client's key for a gateway says nothing of the route, and the gateway's own key nothing of the owner.
    exchange.route = (
        exchange.route or exchange.reply.route or account or ("" if exchange.side == "client" else key)
    )
    if key and exchange.side != "upstream":
        exchange.owner.setdefault("key", key)
