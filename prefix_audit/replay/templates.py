"""Predict a local engine token for token: render its chat template, and compare token ids."""

import json
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct, structs

from prefix_audit import dialects
from prefix_audit.cache.profiles import AttributionHandling, Profile
from prefix_audit.cache.view import Fixes
from prefix_audit.captures.exchange import Exchange
from prefix_audit.dialects.base import Style, parse_arguments
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.settings import context_asked
from prefix_audit.jsonio import Json, as_text, common_length, dig
from prefix_audit.prefix import dynamic
from prefix_audit.prefix.ir import SYSTEM_ROLES, Request, mcp_server, text_block
from prefix_audit.privacy.names import Namer
from prefix_audit.stabilizer import steps
from prefix_audit.tokens.hub import OpenTokenizer

_CHUNK_BYTES, _ID_BYTES = 1024, 4
_HANDLINGS: dict[AttributionHandling, Callable[[str], str]] = {
    "kept": str,
    "cch_masked": dynamic.mask_cch,
    "line_dropped": lambda text: text.partition("\n")[2],
    "block_dropped": lambda text: "",
}


class TokenPrompt(Struct, eq=False):
    partition: object
    # Equal chunks are one object, so memory holds each history once.
    chunks: tuple[bytes, ...]
    total: int
    is_answered: bool = True
    dropped_messages: int = 0
    # The ids that open a user turn in this template.
    user_opening: bytes = b""

    ttl_seconds: ClassVar[None] = None
    is_exact: ClassVar[bool] = True

    @property
    def counted_total(self) -> int:
        return self.total

    def compare(self, stored: "TokenPrompt") -> tuple[int, int]:
        for index, (mine, theirs) in enumerate(zip(self.chunks, stored.chunks, strict=False)):
            if mine is not theirs:
                same = common_length(mine, theirs)
                return (index * _CHUNK_BYTES + same) // _ID_BYTES, 1 if mine > theirs else -1
        return min(self.total, stored.total), self.total - stored.total

    def user_starts(self, start: int) -> list[int]:
        ids = b"".join(self.chunks)
        found = re.compile(re.escape(self.user_opening)).finditer(ids, start * _ID_BYTES)
        return [each.start() // _ID_BYTES for each in found] if self.user_opening else []


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def apply_fixes(request: Request, fixes: Fixes, namer: Namer) -> None:
    """The fixes on text. A view applies them to fingerprints, and a property test holds the two together."""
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


def _system_text(request: Request, profile: Profile, *, hoists: bool) -> str:
    texts = []
    for block in request.system:
        is_attribution = block.text.startswith(dynamic.ATTRIBUTION_NAME)
        handling = profile.attribution_handling(request.dialect, block.place) if is_attribution else "kept"
        texts.append(_HANDLINGS[handling](block.text))
    if hoists:
        texts += [
            block.text for each in request.messages if each.role in SYSTEM_ROLES for block in each.blocks
        ]
    return (profile.system_separator if request.dialect == "anthropic" else "\n").join(filter(None, texts))


def as_the_server_takes_it(request: Request, profile: Profile, later_system: str) -> Request:
    text = _system_text(request, profile, hoists=later_system == "hoisted")
    kept = [each for each in request.messages if later_system == "in_place" or each.role not in SYSTEM_ROLES]
    return structs.replace(request, system=[text_block(text)] if text else [], messages=kept)


def _tools_for_template(request: Request, rendered: list[Json], profile: Profile) -> list[Json]:
    added = {"strict": False} if profile.adds_strict_to_tools and request.dialect == "anthropic" else {}
    tools = []
    for sent, tool in zip(request.tools, rendered, strict=True):
        kept = {field: sent.data[field] for field in profile.kept_tool_fields if field in sent.data}
        function = tool.get("function")
        tools.append(tool | {"function": function | (added | function) | kept} if function else tool)
    return tools


def _for_template(message: Json, separator: str | None) -> Json:
    """With no separator, the template joins a message's parts itself."""
    content = message.get("content") or ""
    if isinstance(content, list):
        texts = [as_text(dig(part, "text")) for part in content]
        content = [text_block(text).data for text in texts] if separator is None else separator.join(texts)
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
    return message | {"content": content} | ({"tool_calls": calls} if calls else {})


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
        self._joins_parts = "AB" in self._probe(("user", [text_block(text).data for text in "AB"]))
        self._user_opening = self._ids(self._find_user_opening())

    def _fill(self, messages: list[Json], tools: list[Json] | None, time: float, *, is_open: bool) -> str:
        variables: dict[str, Any] = {
            **dict(self._tokenizer.special_tokens),
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": is_open,
            "strftime_now": datetime.fromtimestamp(time, UTC).strftime,
        }
        return self._template.render(variables)

    def _probe(self, *turns: tuple[str, object]) -> str:
        """What the template makes of a made-up conversation; empty if it cannot."""
        with suppress(Exception):
            return self._fill(
                [{"role": role, "content": each} for role, each in turns], None, 0, is_open=False
            )
        return ""

    def _find_user_opening(self) -> str:
        turns = ("user", "Hi"), ("assistant", "PROBE1")
        ending = self._probe(*turns).rpartition("PROBE1")[2]
        between = self._probe(*turns, ("user", "PROBE2")).rpartition("PROBE1")[2].partition("PROBE2")[0]
        return between.removeprefix(ending).strip()

    def _ids(self, text: str) -> bytes:
        return array("I", self._tokenizer.encode(text).ids).tobytes()

    def _render(self, request: Request, profile: Profile, time: float) -> tuple[bytes, int]:
        """The prompt's ids, and how many messages the engine dropped to fit its context."""
        body = dialects.DIALECTS["chat"].render(request, Style("messages_system", takes_reasoning=True))
        separator = None if self._joins_parts and profile.passes_content_parts else profile.text_separator
        messages = [_for_template(message, separator) for message in body["messages"]]
        tools = _tools_for_template(request, body.get("tools", []), profile) or None

        def ids(dropped: int) -> bytes:
            first = bool(request.system) + dropped
            kept = [each for each in messages[:first] if each["role"] in SYSTEM_ROLES] + messages[first:]
            return self._ids(self._fill(kept, tools, time, is_open=True))

        whole, droppable = ids(0), len(messages) - bool(request.system) - 1
        if not profile.context_tokens or droppable < 1:
            return whole, 0
        head = self._ids(json.dumps([tools, [block.text for block in request.system]], ensure_ascii=False))
        limit = profile.context_limit(context_asked(request), len(head) // _ID_BYTES)
        if not limit or len(whole) <= limit * _ID_BYTES:
            return whole, 0
        dropped = bisect_left(range(droppable), True, key=lambda each: len(ids(each)) <= limit * _ID_BYTES)
        return ids(dropped), dropped

    def _serve(self, request: Request, profile: Profile, time: float) -> tuple[bytes, int]:
        later_system = "in_place" if profile.hoists_refused_system else profile.later_system
        with suppress(TemplateError):
            return self._render(as_the_server_takes_it(request, profile, later_system), profile, time)
        # Most refusals are of a later system message, which a finding reports.
        if not profile.hoists_refused_system:
            steps.rewrite_roles(request, ("user", "assistant"))
        return self._render(as_the_server_takes_it(request, profile, "hoisted"), profile, time)

    def prompt(self, exchange: Exchange, profile: Profile, fixes: Fixes, partition: object) -> TokenPrompt:
        assert exchange.body is not None
        request = dialects.detect(exchange.body, exchange.url).parse(exchange.body)
        apply_fixes(request, fixes, self._namer)
        try:
            ids, dropped = self._serve(request, profile, exchange.started or 0)
        except Exception as error:  # A template is a program, and its message may quote the prompt.
            raise AuditError(
                f"{exchange.source}: the chat template failed with {type(error).__name__}"
            ) from None
        chunks = (ids[start : start + _CHUNK_BYTES] for start in range(0, len(ids), _CHUNK_BYTES))
        return TokenPrompt(
            (partition, context_asked(request)),
            tuple(self._chunks.setdefault(each, each) for each in chunks),
            len(ids) // _ID_BYTES,
            request.settings.get("max_tokens") != 1,
            dropped,
            self._user_opening,
        )
