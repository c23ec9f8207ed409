"""Who sent a request and where to: read from its headers, URL and metadata."""

import re
from functools import lru_cache

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, field_at
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.jsonio import Json, as_text, dig, digest
from prefix_audit.privacy.names import Namer

_HOST = re.compile(r"\w+://([^/]*)")
_SESSION = re.compile(r'"session_id": ?"([^"]+)"|_session_([\w-]+)$')
_VERSION = re.compile(r"(?:^|claude-cli/|cc_version=)(\d{1,3}\.\d{1,3}\.\d{1,4})\b", re.ASCII)
_CREDENTIAL_FIELD = re.compile(r"auth|key|token|secret|cookie|passw", re.IGNORECASE)
_REFUSALS = {
    "reserved_keyword": r"reserved keyword",
    "too_many_breakpoints": r"maximum of \d+ blocks with cache_control|at most \d+.{0,30}cache",
    "ttl_order": r"ttl.{0,80}(?:must not come after|must come before|order)",
    "breakpoint_not_allowed": r"cache_control|cachePoint",
    "illegal_role": r"\brole\b|'user' or 'assistant'|system message",
    "invalid_tool_name": r"tools?\W.{0,40}name",
    "invalid_unicode": r"surrogate|not valid JSON",
}


@lru_cache(maxsize=1024)
def _destination(url: str, named: str, server: str, options: ReadOptions) -> tuple[bytes, str, str]:
    host = _HOST.match(url)
    destination = digest((host[1] if host else "").encode(), named.encode())
    aliases = dict(options.aliases)
    if provider := aliases.get(named.lower()):
        return destination, provider, "named in the record"
    for pattern, provider in options.url_patterns:
        if re.search(pattern, url):
            return destination, provider, "from the URL"
    return destination, aliases.get(server.lower(), ""), "from the response's server header"


@lru_cache(maxsize=4096)
def session_hmac(session: str, namer: Namer) -> str:
    return namer.hmac(b"session " + session.encode(errors="replace"))


def _session(exchange: Exchange, body: Json) -> str:
    if stated := as_text(
        exchange.session
        or exchange.headers.get("x-claude-code-session-id")
        or exchange.record.get("session_id")
    ):
        return stated
    found = _SESSION.search(as_text(dig(body, "metadata", "user_id") or body.get("user")))
    return found[found.lastindex or 0] if found else ""


def _scope(exchange: Exchange, options: ReadOptions) -> str | None:
    field = options.scope_field
    values = (
        exchange.headers.get(field.lower()),
        field_at(exchange.record, field),
        field_at(exchange.body, field),
    )
    value = next((str(value) for value in values if value is not None), None)
    if value is None:
        return None
    return options.namer.hidden(value) if _CREDENTIAL_FIELD.search(field) else options.namer.name(value)


def _id(value: object) -> bytes:
    return digest(value.encode()) if value and isinstance(value, str) else b""


def describe(exchange: Exchange, model: str, system_opening: str, options: ReadOptions) -> Fingerprint:
    body, headers, reply = exchange.body or {}, exchange.headers, exchange.reply
    session, agent = _session(exchange, body), exchange.agent or headers.get("x-claude-code-agent-id")
    attribution = system_opening if system_opening.startswith("x-anthropic") else ""
    version = _VERSION.search(attribution) or _VERSION.search(
        exchange.client_version or as_text(headers.get("user-agent"))
    )
    destination, provider, evidence = _destination(
        exchange.url, exchange.provider, reply.engine or exchange.server, options
    )
    parent = dig(body, "thread", "previous_message_id") or body.get("previous_response_id")
    request_id = exchange.request_id or reply.id
    refusals = (code for code, pattern in _REFUSALS.items() if re.search(pattern, reply.error, re.IGNORECASE))
    return Fingerprint(
        source=exchange.source,
        request_id=options.namer.request_id(request_id) if request_id else None,
        status=exchange.status,
        has_failed=reply.has_failed,
        started=exchange.started,
        answered=exchange.answered,
        usage=None if options.ignore_usage else reply.usage,
        ttft_ms=reply.ttft_ms,
        refusal=next(refusals, "") if exchange.status in (400, 422) else "",
        model=model,
        client_version=version[1] if version else None,
        session=session_hmac(session, options.namer) if session else None,
        scope=_scope(exchange, options) if options.scope_field else None,
        agent=_id(agent),
        is_subagent=bool(agent) or "cc_is_subagent=true" in attribution,
        destination=destination,
        has_url=bool(exchange.url),
        provider=provider,
        provider_evidence="assumed from the model"
        if BlindSpot.DESTINATION in exchange.blind_spots
        else evidence,
        reply_id=_id(reply.id),
        parent_id=_id(exchange.parent_id or parent),
        reply_calls=tuple(map(_id, reply.call_ids)),
        events=exchange.events,
        is_continuation=bool(parent or body.get("conversation")) and not exchange.parent_id,
        blind_spots=exchange.blind_spots,
        origin=origin[0] if (origin := _HOST.match(exchange.url)) else "",
        invalid_unicode_at=exchange.invalid_unicode_at,
    )
