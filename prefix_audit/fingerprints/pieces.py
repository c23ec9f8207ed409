"""Turn blocks into pieces, cutting, hashing and counting each distinct block once."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import orjson
from msgspec import structs
from xxhash import xxh32_digest

from prefix_audit.dialects.openai_parts import parse_tools
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import ANY_INDEX, PROMPT_ROLE, TOOLS_ROLE, Form, Piece
from prefix_audit.jsonio import Json, as_text, dig, digest, digest_of, sorted_json, without
from prefix_audit.prefix import dynamic, sections
from prefix_audit.prefix import segments as kinds
from prefix_audit.prefix.canonical import canonical_tool
from prefix_audit.prefix.ir import (
    SYSTEM_ROLES,
    THINKING_TYPES,
    UNSEEN_TYPE,
    Block,
    Message,
    mcp_server,
    result_parts,
)
from prefix_audit.tokens.counter import Counter

_STRETCH_BYTES = 128
_KNOWN_ROLES = ("user", "assistant", *SYSTEM_ROLES)
_FORMS = {
    "tool_use": Form.CALL,
    "tool_result": Form.RESULT,
    "compaction": Form.COMPACTION,
    UNSEEN_TYPE: Form.UNSEEN,
    **dict.fromkeys(THINKING_TYPES, Form.THINKING),
}
_SUMMARY_REQUEST = "Your task is to create a detailed summary"
_SUMMARY = "This session is being continued from a previous conversation"
_IDENTITY_LINE = re.compile(r"\s*You are (?:Claude Code|a Claude agent),[^\n]*")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]+")
_PLAIN_OPENING = digest(b"opens", b"")

Pieces = tuple[Piece, ...]
# A piece's `content`, `any_key_order` and `any_spacing`.
_Digests = tuple[bytes, bytes, bytes]


def _envelope(data: Json) -> Json:
    """The order of a block's own fields never reaches the prompt; that of a schema or an input does."""
    fields = {key: value for key in sorted(data) if (value := data[key]) is not None and value is not False}
    if data.get("type") == "tool_result":
        fields["content"] = list(map(_envelope, result_parts(data)))
    return fields


def tool_content(tool: Block) -> bytes:
    """The `content` of its piece."""
    return digest_of(orjson.dumps(_envelope(tool.data)))


def _json_digests(shown: Json, wire_json: bytes) -> _Digests:
    content, ordered = digest_of(wire_json), sorted_json(shown)
    unspaced = ordered.replace(b" ", b"").replace(rb"\n", b"").replace(rb"\t", b"").replace(rb"\r", b"")
    # Equal digests are one object.
    any_key_order = content if ordered == wire_json else digest_of(ordered)
    return content, any_key_order, any_key_order if unspaced == ordered else digest_of(unspaced)


def _result_digests(shown: Json, wire_json: bytes) -> _Digests:
    """A quicker way for results that are plain text, which is most of any history."""
    parts = shown["content"]
    if len(parts) != 1 or not isinstance(text := parts[0].get("text"), str):
        return _json_digests(shown, wire_json)
    content, rest = digest_of(wire_json), orjson.dumps(without(shown, "content"))
    return content, content, digest(rest, text.encode().translate(None, b" \t\r\n"))


def _stretches(text: bytes, role: str) -> bytes:
    """Whole stretches only, and long enough that their hashes give no text away."""
    size = _STRETCH_BYTES if role in (PROMPT_ROLE, TOOLS_ROLE) else 4 * _STRETCH_BYTES
    if len(text) < size:
        return b""
    return b"".join([xxh32_digest(text[end - size : end]) for end in range(size, len(text) + 1, size)])


def _collapsed(text: str) -> bytes:
    return b" ".join(text.encode().split())


def _loose_digests(value: Json | str) -> tuple[bytes, bytes]:
    """Digests of a canonical tool or of system text that ignore the order of lines, and numbers and dates."""
    return (
        digest(orjson.dumps(_with_prose(value, _sorted_lines))),
        digest(orjson.dumps(_with_prose(value, dynamic.mask_numbers))),
    )


def _sorted_lines(text: str) -> list[str]:
    return sorted(filter(None, map(str.strip, text.split("\n"))))


def _with_prose(value: Any, change: Callable[[str], object], key: str = "description") -> Any:
    """Only descriptions are prose. A new limit, default or name in a schema is a real edit."""
    if isinstance(value, dict):
        return {name: _with_prose(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_prose(item, change, "") for item in value]
    return change(value) if key == "description" and isinstance(value, str) else value


def _loaded_tools(block: Block, deferred: Mapping[str, Piece]) -> list[Piece]:
    if block.type != "tool_result":
        return []
    references = (part for part in result_parts(block.data) if part.get("type") == "tool_reference")
    return [deferred[name] for part in references if (name := as_text(part.get("tool_name"))) in deferred]


class PieceMaker:
    def __init__(self, options: ReadOptions, counter: Counter) -> None:
        self._namer, self._reserved, self.counter = options.namer, options.reserved_words, counter
        self._counter_id = f"{counter.name} {counter.version}"
        self._made: dict[bytes | tuple[bytes, str], Pieces] = {}
        self._tool_name = cache(options.namer.tool)
        self._sections: dict[object, Piece] = {}

    def _known(self, key: bytes, place: str) -> Pieces | None:
        first = self._made.get(key)
        if not first or first[0].place == place:
            return first
        if (key, place) not in self._made:
            self._made[key, place] = tuple([structs.replace(piece, place=place) for piece in first])
        return self._made[key, place]

    def _keep(self, key: bytes, place: str, made: list[Piece]) -> Pieces:
        first, last = made[0], made[-1]
        for piece in made:
            piece.place, piece.counter = place, self._counter_id
            piece.opens_block, piece.closes_block = piece is first, piece is last
            edges = bytes((piece.opens_message, piece is first, piece is last))
            piece.wire = digest(piece.content, piece.wire, piece.role.encode(), edges)
        pieces = self._made[key] = tuple(made)
        return pieces

    def tool(self, tool: Block, index: int) -> Piece:
        opening = tool.place.removesuffix(f"[{index}]")
        place = opening if opening == tool.place else opening + ANY_INDEX
        key = tool_content(tool)
        return (self._known(key, place) or self._keep(key, place, [self._tool(tool)]))[0]

    def _tool(self, tool: Block) -> Piece:
        wire_json = orjson.dumps(shown := _envelope(tool.data))
        server, canonical = mcp_server(tool.name), canonical_tool(tool.data)
        content, any_key_order, any_spacing = _json_digests(shown, wire_json)
        any_line_order, any_numbers = _loose_digests(canonical)
        # A namespace of OpenAI's is one entry that holds many tools.
        members = parse_tools(tool.data.get("tools")) if tool.type == "namespace" else []
        return Piece(
            kind=kinds.TOOLS if server is None else kinds.MCP,
            label="" if server is None else self._namer.name(server),
            form=Form.TOOL,
            role=TOOLS_ROLE,
            tokens=sum(self.counter.tool(each.data) for each in (tool, *members)),
            wire=b"",
            content=content,
            any_key_order=any_key_order,
            any_spacing=any_spacing,
            canonical=digest(orjson.dumps(canonical)),
            any_line_order=any_line_order,
            any_numbers=any_numbers,
            tool=self._namer.tool(tool.name),
            identity=digest(orjson.dumps(without(canonical, "name"))),
            is_deferred=bool(tool.data.get("defer_loading")),
            stretches=_stretches(wire_json, TOOLS_ROLE),
            size_bytes=len(wire_json),
            tool_name_length=len(tool.name),
            has_odd_tool_name="input_schema" in tool.data and not _PLAIN_NAME.fullmatch(tool.name),
        )

    def system(self, block: Block) -> Pieces:
        text = block.text if block.type == "text" else orjson.dumps(block.data).decode()
        key = digest(b"system", text.encode())
        return self._known(key, block.place) or self._keep(
            key, block.place, list(map(self._system_section, sections.cut_system(text)))
        )

    def _system_section(self, section: sections.Section) -> Piece:
        """A block with a line that changes is new each time, and its other sections are not."""
        key = section.kind, section.name, section.is_dynamic, digest(section.text.encode())
        if key not in self._sections:
            self._sections[key] = self._section(section, PROMPT_ROLE, self.counter.text)
        return structs.replace(self._sections[key])

    def _section(self, section: sections.Section, role: str, count: Callable[[str], int]) -> Piece:
        text, is_dialogue = section.text, section.kind == kinds.HISTORY
        data = text.encode()
        content, spacing = digest_of(data), digest_of(_collapsed(text))
        canonical = sections.canonical_text(section)
        piece = Piece(
            kind=section.kind,
            label=self._namer.name(section.name) if section.name else "",
            form=Form.TEXT,
            role=role,
            tokens=count(text) if is_dialogue else self.counter.text(text),
            wire=b"",
            content=content,
            any_key_order=content,
            any_spacing=spacing,
            canonical=spacing if canonical is text else digest(_collapsed(canonical)),
            is_dynamic=section.is_dynamic,
            stretches=_stretches(data, role),
            size_bytes=len(data),
        )
        if section.kind == kinds.ATTRIBUTION:
            piece.identity = digest(dynamic.mask_cch(text).encode())
            piece.is_dynamic = "cch=" in text and "cch=00000" not in text
        elif role == PROMPT_ROLE:
            stock_line = _IDENTITY_LINE.match(canonical)
            opening = _collapsed(canonical[stock_line.end() if stock_line else 0 :][:200])[:48]
            piece.identity = opening and digest(opening)
            piece.has_random_id = section.kind in (kinds.BUILTIN, kinds.SYSTEM) and dynamic.has_random_id(
                text
            )
        elif is_dialogue and role == "user":
            piece.form = Form.SUMMARY if text.lstrip().startswith(_SUMMARY) else Form.TEXT
            piece.form = Form.SUMMARY_REQUEST if _SUMMARY_REQUEST in text[:1500] else piece.form
        if not is_dialogue and role in (PROMPT_ROLE, *SYSTEM_ROLES):
            piece.any_line_order, piece.any_numbers = _loose_digests(text)
            piece.reserved_words = tuple(word for word in self._reserved if word in text)
        return piece

    def message(self, message: Message, deferred: Mapping[str, Piece], *, is_anchored: bool) -> list[Pieces]:
        """The pieces of each block. The provider's total makes exact counts of the conversation needless."""
        role = message.role if message.role in _KNOWN_ROLES else "other"
        count = self.counter.rough if is_anchored else self.counter.text
        frame, blocks = self.counter.message_frame, message.blocks or [Block({"type": "text", "text": ""})]
        if role == "assistant" and len(blocks) > 1 and [each.type for each in blocks].count("tool_use") > 1:
            frame += self.counter.parallel_calls_frame
        opening = digest(b"opens", sorted_json(_envelope(message.extra))) if message.extra else _PLAIN_OPENING
        is_silent = not message.blocks or "clear_at" in message.extra
        context, found = b"%s %d" % (role.encode(), frame), []
        for block in blocks:
            shown = _envelope(block.as_sent)
            wire_json, loaded = orjson.dumps(shown), _loaded_tools(block, deferred) if deferred else []
            key = digest(wire_json, context, opening, *[tool.content for tool in loaded])
            if not (pieces := self._known(key, block.place)):
                made = self._block(block, shown, wire_json, role, count)
                for tool in loaded:
                    made.append(
                        structs.replace(tool, form=Form.LOADED_TOOL, role="user", is_deferred=False, wire=b"")
                    )
                if is_silent:
                    made = [structs.replace(each, form=Form.SILENT, kind=kinds.REMINDERS) for each in made]
                elif opening:
                    made[0].tokens += frame
                made[0].opens_message, made[0].wire = bool(opening), opening
                pieces = self._keep(key, block.place, made)
            found.append(pieces)
            opening = b""
        return found

    def _block(
        self, block: Block, shown: Json, wire_json: bytes, role: str, count: Callable[[str], int]
    ) -> list[Piece]:
        type, data = block.type, block.data
        if type == "text":
            if role == "assistant":
                return [self._section(sections.Section(kinds.HISTORY, block.text), role, count)]
            cut = sections.cut_message(block.text, is_system=role in SYSTEM_ROLES)
            return [self._section(section, role, count) for section in cut]
        is_call, is_result = type == "tool_use", type == "tool_result"
        if block.native and (is_call or is_result):
            # A call's arguments are a string there, whose keys can be sorted only once it is parsed.
            shown = _envelope(data)
        content, any_key_order, any_spacing = (_result_digests if is_result else _json_digests)(
            shown, wire_json
        )
        kind, form = kinds.REMINDERS if role in SYSTEM_ROLES else kinds.HISTORY, _FORMS.get(type, Form.OTHER)
        tokens = self.counter.block(data, count)
        piece = Piece(kind, form, role, tokens, b"", content, any_key_order, any_spacing, any_spacing)
        piece.stretches = _stretches(wire_json, role)
        piece.has_image = "image" in [
            part.get("type") for part in (shown["content"] if is_result else [data])
        ]
        call_id = as_text(data.get("id" if is_call else "tool_use_id"))
        # Gemini pairs a result with its call by the tool's name.
        if pairing := call_id or (
            block.name if is_call else as_text(dig(block.native, "functionResponse", "name"))
        ):
            piece.call_id = digest_of(pairing.encode())
        if is_call:
            piece.tool, piece.identity = self._tool_name(block.name), piece.call_id if call_id else b""
        return [piece]
