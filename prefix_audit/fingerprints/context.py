"""Who sent a request and where to: read from its headers, URL and metadata."""

import re
from functools import lru_cache

from msgspec import Struct, structs

from prefix_audit.captures.evidence import BlindSpot, Content, ContentKind
from prefix_audit.captures.exchange import CREDENTIAL, NOWHERE, Exchange, field_at, session_in
from prefix_audit.captures.formats import FORMATS
from prefix_audit.fingerprints.identity import exchange_ids
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Fingerprint, Owner
from prefix_audit.jsonio import as_text, dig, digest, digest_of
from prefix_audit.prefix.ir import mcp_server
from prefix_audit.privacy.names import Namer
from prefix_audit.stated_reasons import STATED_REASONS

_HOST = re.compile(r"\w+://([^/]*)")
_VERSION = re.compile(r"(?:^|claude-cli/|cc_version=)(\d{1,3}\.\d{1,3}\.\d{1,4})\b", re.ASCII)
# An alias or a name stands for a credential without being one.
_CREDENTIAL_FIELD = re.compile(
    r"(?!.*(?:alias|[_.-]name)$).*(?:auth|key|token|secret|cookie|passw)", re.IGNORECASE
)
_TOOL_CONTENT = (ContentKind.TOOL_DEFINITION, ContentKind.TOOL_CALL, ContentKind.TOOL_RESULT)
_TOOL_CALL = ContentKind.TOOL_CALL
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


def _session(exchange: Exchange) -> str:
    if stated := as_text(exchange.session or exchange.headers.get("x-claude-code-session-id")):
        return stated
    return session_in(as_text(dig(exchange.body, "metadata", "user_id") or dig(exchange.body, "user")))


@lru_cache(maxsize=4096)
def _shown(name: str, namer: Namer) -> str | None:
    if not name:
        return None
    return namer.hidden(name.removeprefix(CREDENTIAL)) if name.startswith(CREDENTIAL) else namer.name(name)


def _named_field(exchange: Exchange, field: str) -> str:
    """The value of a header or field that the user named."""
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


def _shown_contents(contents: tuple[Content, ...], namer: Namer) -> tuple[Content, ...]:
    return tuple(
        [
            structs.replace(each, name=_content_name(each.kind, each.name, namer)) if each.name else each
            for each in contents
        ]
    )


def _called_servers(contents: tuple[Content, ...], namer: Namer) -> tuple[str, ...]:
    servers = [server for each in contents if each.kind is _TOOL_CALL and (server := mcp_server(each.name))]
    return tuple([_content_name(ContentKind.MCP_SERVER, each, namer) for each in servers])


def _id(value: object) -> bytes:
    return digest_of(value.encode()) if value and isinstance(value, str) else b""


def _refusal(error: str) -> str:
    return next((code for code, pattern in _REFUSALS.items() if re.search(pattern, error, re.IGNORECASE)), "")


class _Sender(Struct, frozen=True, gc=False):
    """What the requests of one conversation have in common, as the record gives it."""

    format: str
    url: str
    provider: str
    server: str
    model: str
    # The version in an attribution block, which is empty where the block has none.
    attributed_version: str | None
    is_attributed_subagent: bool
    client: str
    session: str
    agent: str
    agent_type: str
    route: str
    scope: str
    owner: tuple[tuple[str, str], ...]
    group: str
    side: str
    gateway: str
    blind_spots: frozenset[BlindSpot]


def _describe_sender(sender: _Sender, options: ReadOptions) -> Fingerprint:
    namer, session = options.namer, sender.session
    version = sender.attributed_version or ((found := _VERSION.search(sender.client)) and found[1])
    is_attributed = sender.attributed_version is not None
    destination, provider, evidence = _destination(sender.url, sender.provider, sender.server, options)
    route, route_name = _route(sender.route, namer) if sender.route else (None, None)
    return Fingerprint(
        source=NOWHERE,
        format=sender.format,
        model=sender.model,
        client_version=version,
        is_claude_code=bool(version or is_attributed) and sender.format not in _OTHER_CLIENTS,
        session=session_hmac(session, namer) if session else None,
        session_name=_shown(session, namer) if namer.reveal != "none" else None,
        scope=_shown(sender.scope, namer),
        owner=_owner(sender.owner, sender.group, namer),
        agent=_id(sender.agent),
        agent_type=sender.agent_type and namer.agent(sender.agent_type),
        is_subagent=bool(sender.agent) or sender.is_attributed_subagent,
        destination=destination,
        route=route,
        route_name=route_name,
        side=sender.side,
        gateway=sender.gateway,
        has_url=bool(sender.url),
        provider=provider,
        provider_evidence="assumed from the model"
        if BlindSpot.DESTINATION in sender.blind_spots
        else evidence,
        origin=origin[0] if (origin := _HOST.match(sender.url)) else "",
        blind_spots=sender.blind_spots,
    )


class Describer:
    """Describes each sender once. Its requests then share those values, in memory and between processes."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._senders = lru_cache(maxsize=4096)(lambda sender: _describe_sender(sender, options))

    def _sender(self, exchange: Exchange, model: str, system_opening: str) -> _Sender:
        headers, options, version, is_subagent = exchange.headers, self._options, None, False
        if system_opening.startswith("x-anthropic"):
            version = found[1] if (found := _VERSION.search(system_opening)) else ""
            is_subagent = "cc_is_subagent=true" in system_opening
        route = exchange.route or exchange.reply.route
        return _Sender(
            exchange.format,
            exchange.url,
            exchange.provider,
            exchange.reply.engine or exchange.server,
            model,
            version,
            is_subagent,
            exchange.client_version or as_text(headers.get("user-agent")),
            _session(exchange),
            exchange.agent or as_text(headers.get("x-claude-code-agent-id")),
            exchange.agent_type or as_text(headers.get("x-claude-code-agent-type")),
            _named_field(exchange, options.route_field) if options.route_field else route,
            options.scope_field and _named_field(exchange, options.scope_field),
            tuple(exchange.owner.items()),
            options.group_field and _named_field(exchange, options.group_field),
            exchange.side,
            exchange.gateway,
            exchange.blind_spots,
        )

    def describe(self, exchange: Exchange, model: str, system_opening: str) -> Fingerprint:
        result = structs.replace(self._senders(self._sender(exchange, model, system_opening)))
        body, reply, namer = exchange.body, exchange.reply, self._options.namer
        result.source, result.ids, result.reply_id = exchange.source, exchange_ids(exchange), _id(reply.id)
        if request_id := exchange.request_id or reply.id:
            result.request_id = namer.request_id(request_id)
        result.status, result.has_failed = exchange.status, reply.has_failed
        result.started, result.answered, result.ttft_ms = exchange.started, exchange.answered, reply.ttft_ms
        result.usage = None if self._options.ignore_usage else reply.usage
        result.events, result.is_summary_call = exchange.events, exchange.is_summary_call
        result.stated_usd, result.invalid_unicode_at = exchange.stated_usd, exchange.invalid_unicode_at
        if exchange.status in (400, 422):
            result.refusal = _refusal(reply.error)
        if reply.miss_reason in STATED_REASONS:
            result.stated_reason = reply.miss_reason
        if reply.call_ids:
            result.reply_calls = tuple(map(_id, reply.call_ids))
        if exchange.parent_id:
            result.parent_id = _id(exchange.parent_id)
        elif body:
            parent = dig(body, "thread", "previous_message_id") or body.get("previous_response_id")
            result.parent_id, result.is_continuation = _id(parent), bool(parent or body.get("conversation"))
        if exchange.contents:
            result.contents = _shown_contents(exchange.contents, namer)
            result.called_servers = _called_servers(exchange.contents, namer)
        return result
