"""Predict a local engine token for token: render its chat template, and compare token ids."""

import json
from array import array
from datetime import UTC, datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct

from prefix_audit import dialects
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.view import Fixes
from prefix_audit.captures.exchange import Exchange
from prefix_audit.dialects.base import Style, parse_arguments
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, as_text, common_length, dig
from prefix_audit.prefix import dynamic
from prefix_audit.prefix.ir import SYSTEM_ROLES, Request, mcp_server, text_block
from prefix_audit.privacy.names import Namer
from prefix_audit.stabilizer import steps
from prefix_audit.tokens.hub import OpenTokenizer

_CHUNK_BYTES, _ID_BYTES = 1024, 4


class TokenPrompt(Struct, eq=False):
    partition: object
    # Equal chunks are one object, so memory holds each history once.
    chunks: tuple[bytes, ...]
    total: int

    @property
    def counted_total(self) -> int:
        return self.total

    def compare(self, stored: "TokenPrompt") -> tuple[int, int]:
        for index, (mine, theirs) in enumerate(zip(self.chunks, stored.chunks, strict=False)):
            if mine is not theirs:
                same = common_length(mine, theirs)
                return (index * _CHUNK_BYTES + same) // _ID_BYTES, 1 if mine > theirs else -1
        return min(self.total, stored.total), self.total - stored.total


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _apply_fixes(request: Request, fixes: Fixes, namer: Namer) -> None:
    if fixes.strips_attribution:
        steps.take_attribution(request)
    if fixes.moves_dynamic_values:
        steps.move_dynamic_lines(request)
    if fixes.tidies_system:
        steps.tidy_system(request)
    if fixes.stabilizes_tools:
        steps.stabilize_tools(request)
    if fixes.keeps_system_messages_in_place:
        steps.rewrite_roles(request, ("user", "assistant"))
    request.tools = [
        tool
        for tool in request.tools
        if namer.tool(tool.name) not in fixes.dropped_tools
        and namer.name(mcp_server(tool.name) or "") not in fixes.dropped_servers
    ]


def _as_the_server_takes_it(request: Request, profile: Profile) -> None:
    is_messages_api = request.dialect == "anthropic"
    texts = []
    for text in (block.text for block in request.system):
        if text.startswith(dynamic.ATTRIBUTION_NAME):
            if profile.attribution == "stripped":
                text = "" if is_messages_api else text.partition("\n")[2]
            elif profile.attribution == "cch_masked" and is_messages_api:
                text = dynamic.mask_cch(text)
        texts.append(text)
    if profile.later_system != "in_place":
        later = [each for each in request.messages if each.role in SYSTEM_ROLES]
        request.messages = [each for each in request.messages if each.role not in SYSTEM_ROLES]
        texts += [block.text for each in later if profile.later_system == "hoisted" for block in each.blocks]
    joined = (profile.system_separator if is_messages_api else "\n").join(filter(None, texts))
    request.system = [text_block(joined)] if joined else []


def _for_template(message: Json) -> Json:
    content = message.get("content")
    text = (
        "\n".join(as_text(dig(part, "text")) for part in content)
        if isinstance(content, list)
        else content or ""
    )
    calls = [
        call
        | {
            "function": {
                "name": dig(call, "function", "name"),
                "arguments": parse_arguments(dig(call, "function", "arguments")),
            }
        }
        for call in message.get("tool_calls", ())
    ]
    return message | {"content": text} | ({"tool_calls": calls} if calls else {})


class TemplateRenderer:
    def __init__(self, tokenizer: OpenTokenizer, namer: Namer) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # Jinja's own filter sorts keys and escapes HTML; engines do neither.
        environment.filters["tojson"] = lambda value, **style: json.dumps(
            value, **{"ensure_ascii": False} | style
        )
        try:
            self._template = environment.from_string(tokenizer.template or "", {"raise_exception": _refuse})
        except TemplateError as error:
            raise AuditError(f"the chat template is not valid Jinja: {error}") from None
        self._tokenizer, self._namer = tokenizer, namer
        self._chunks: dict[bytes, bytes] = {}

    def _render(self, request: Request, time: float) -> str:
        body = dialects.DIALECTS["chat"].render(request, Style("messages_system", takes_reasoning=True))
        variables: dict[str, Any] = {
            **dict(self._tokenizer.special_tokens),
            "messages": [_for_template(message) for message in body["messages"]],
            "tools": body.get("tools"),
            "add_generation_prompt": True,
            "strftime_now": datetime.fromtimestamp(time, UTC).strftime,
        }
        return self._template.render(variables)

    def prompt(self, exchange: Exchange, profile: Profile, fixes: Fixes, partition: object) -> TokenPrompt:
        assert exchange.body is not None
        request = dialects.detect(exchange.body, exchange.url).parse(exchange.body)
        _apply_fixes(request, fixes, self._namer)
        _as_the_server_takes_it(request, profile)
        try:
            try:
                text = self._render(request, exchange.started or 0)
            except TemplateError:
                # Most refusals are of a later system message, which a finding reports.
                steps.rewrite_roles(request, ("user", "assistant"))
                text = self._render(request, exchange.started or 0)
        except Exception as error:  # A template is a program, and its message may quote the prompt.
            raise AuditError(
                f"{exchange.source}: the chat template failed with {type(error).__name__}"
            ) from None
        ids = array("I", self._tokenizer.encode(text).ids).tobytes()
        chunks = (ids[start : start + _CHUNK_BYTES] for start in range(0, len(ids), _CHUNK_BYTES))
        return TokenPrompt(
            partition, tuple(self._chunks.setdefault(each, each) for each in chunks), len(ids) // _ID_BYTES
        )
