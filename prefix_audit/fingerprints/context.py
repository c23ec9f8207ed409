"""Who sent a request and where to: read from its headers, URL and metadata."""

import re
from functools import lru_cache

from msgspec import structs

from prefix_audit.captures.evidence import BlindSpot, Content, ContentKind
from prefix_audit.captures.exchange import CREDENTIAL, Exchange, field_at, session_in
from prefix_audit.captures.formats import FORMATS
from prefix_audit.codes import STATED_REASONS
from prefix_audit.fingerprints.identity import exchange_ids
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Fingerprint, Owner
from prefix_audit.jsonio import Json, as_text, dig, digest
from prefix_audit.prefix.ir import mcp_server
from prefix_audit.privacy.names import Namer

_HOST = re.compile(r"\w+://([^/]*)")
_VERSION = re.compile(r"(?:^|claude-cli/|cc_version=)(\d{1,3}\.\d{1,3}\.\d{1,4})\b", re.ASCII)
# An alias or a name stands for a credential without being one.
_CREDENTIAL_FIELD = re.compile(
    r"(?!.*(?:alias|[_.-]name)$).*(?:auth|key|token|secret|cookie|passw)", re.IGNORECASE
)
_TOOL_CONTENT = (ContentKind.TOOL_DEFINITION, ContentKind.TOOL_CALL, ContentKind.TOOL_RESULT)
_NO_OWNER = Owner()
_OTHER_CLIENTS = {name for name, each in FORMATS.items() if each.other_client}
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
    stated = as_text(exchange.session or exchange.headers.get("x-claude-code-session-id"))
    return stated or session_in(as_text(dig(body, "metadata", "user_id") or body.get("user")))


@lru_cache(maxsize=4096)
def _shown(name: str, namer: Namer) -> str | None:
    if not name:
        return None
    return namer.hidden(name.removeprefix(CREDENTIAL)) if name.startswith(CREDENTIAL) else namer.name(name)


def _named_field(exchange: Exchange, field: str) -> str:
    """The value of a header or field that the user named."""
    if not field:
        return ""
    values = (
        exchange.headers.get(field.lower()),
        field_at(exchange.record, field),
        field_at(exchange.body, field),
    )
    value = next((str(value) for value in values if value is not None), "")
    return CREDENTIAL + value if value and _CREDENTIAL_FIELD.match(field) else value


@lru_cache(maxsize=4096)
def _owner(names: tuple[tuple[str, str], ...], field: str, namer: Namer) -> Owner:
    return Owner(**{kind: _shown(name, namer) for kind, name in names}, field=_shown(field, namer))


@lru_cache(maxsize=1024)
def _route(route: str, namer: Namer) -> tuple[str, str | None]:
    shown = _shown(route, namer)
    is_hidden = not shown or shown.startswith("hmac:")
    return namer.hmac(b"route " + route.encode(errors="replace")), None if is_hidden else shown


@lru_cache(maxsize=4096)
def _content_name(kind: ContentKind, name: str, namer: Namer) -> str:
    if kind in (ContentKind.SKILL, ContentKind.SKILL_LISTING):
        return namer.skill(name)
    return namer.tool(name) if kind in _TOOL_CONTENT else namer.name(name)


@lru_cache(maxsize=1024)
def _agent_type(name: str, namer: Namer) -> str:
    return name and namer.agent(name)


def _shown_contents(contents: tuple[Content, ...], namer: Namer) -> tuple[Content, ...]:
    return tuple(
        [
            structs.replace(each, name=_content_name(each.kind, each.name, namer)) if each.name else each
            for each in contents
        ]
    )


def _called_servers(contents: tuple[Content, ...], namer: Namer) -> tuple[str, ...]:
    servers = [mcp_server(each.name) for each in contents if each.kind is ContentKind.TOOL_CALL]
    return tuple([_content_name(ContentKind.MCP_SERVER, server, namer) for server in servers if server])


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
    namer, group = options.namer, _named_field(exchange, options.group_field)
    served_by = (
        _named_field(exchange, options.route_field) if options.route_field else exchange.route or reply.route
    )
    route, route_name = _route(served_by, namer) if served_by else (None, None)
    return Fingerprint(
        source=exchange.source,
        format=exchange.format,
        ids=exchange_ids(exchange),
        request_id=namer.request_id(request_id) if request_id else None,
        status=exchange.status,
        has_failed=reply.has_failed,
        started=exchange.started,
        answered=exchange.answered,
        usage=None if options.ignore_usage else reply.usage,
        ttft_ms=reply.ttft_ms,
        refusal=next(refusals, "") if exchange.status in (400, 422) else "",
        model=model,
        client_version=version[1] if version else None,
        is_claude_code=bool(version or attribution) and exchange.format not in _OTHER_CLIENTS,
        session=session_hmac(session, namer) if session else None,
        session_name=_shown(session, namer) if namer.reveal != "none" else None,
        scope=_shown(_named_field(exchange, options.scope_field), namer) if options.scope_field else None,
        owner=_owner(tuple(exchange.owner.items()), group, namer) if exchange.owner or group else _NO_OWNER,
        agent=_id(agent),
        agent_type=_agent_type(
            exchange.agent_type or as_text(headers.get("x-claude-code-agent-type")), namer
        ),
        route=route,
        route_name=route_name,
        side=exchange.side,
        gateway=exchange.gateway,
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
        contents=_shown_contents(exchange.contents, namer) if exchange.contents else (),
        called_servers=_called_servers(exchange.contents, namer) if exchange.contents else (),
        is_summary_call=exchange.is_summary_call,
        stated_reason=reply.miss_reason if reply.miss_reason in STATED_REASONS else "",
        stated_usd=exchange.stated_usd,
        is_continuation=bool(parent or body.get("conversation")) and not exchange.parent_id,
        blind_spots=exchange.blind_spots,
        origin=origin[0] if (origin := _HOST.match(exchange.url)) else "",
        invalid_unicode_at=exchange.invalid_unicode_at,
    )
