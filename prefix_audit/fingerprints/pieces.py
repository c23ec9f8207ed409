"""Turn blocks into pieces, cutting, hashing and counting each distinct block once."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson
from msgspec import structs
from xxhash import xxh32_digest

from prefix_audit.dialects.openai_parts import parse_tools
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import ANY_INDEX, PROMPT_ROLE, TOOLS_ROLE, Form, Piece
from prefix_audit.jsonio import Json, as_text, dig, digest, sorted_json, without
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

Pieces = tuple[Piece, ...]


def _envelope(data: Json) -> Json:
    """The order of a block's own fields never reaches the prompt; that of a schema or an input does."""
    fields = {key: value for key, value in sorted(data.items()) if value is not None and value is not False}
    if data.get("type") == "tool_result":
        fields["content"] = [_envelope(part) for part in result_parts(data)]
    return fields


def tool_content(tool: Block) -> bytes:
    """The `content` of its piece."""
    return digest(orjson.dumps(_envelope(tool.data)))


def _json_digests(shown: Json, wire_json: bytes) -> dict[str, Any]:
    ordered = sorted_json(shown)
    unspaced = ordered.replace(b" ", b"")
    for escape in (rb"\n", rb"\t", rb"\r"):
        unspaced = unspaced.replace(escape, b"")
    return {"content": digest(wire_json), "any_key_order": digest(ordered), "any_spacing": digest(unspaced)}


def _result_digests(shown: Json, wire_json: bytes) -> dict[str, Any]:
    """A quicker way for results that are plain text, which is most of any history."""
    parts = shown["content"]
    if len(parts) != 1 or not isinstance(text := parts[0].get("text"), str):
        return _json_digests(shown, wire_json)
    content, rest = digest(wire_json), orjson.dumps(without(shown, "content"))
    return {
        "content": content,
        "any_key_order": content,
        "any_spacing": digest(rest, text.encode().translate(None, b" \t\r\n")),
    }


def _stretches(text: bytes, role: str) -> bytes:
    """Whole stretches only, and long enough that their hashes give no text away."""
    size = _STRETCH_BYTES if role in (PROMPT_ROLE, TOOLS_ROLE) else 4 * _STRETCH_BYTES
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
    if not deferred or block.type != "tool_result":
        return []
    references = (part for part in result_parts(block.data) if part.get("type") == "tool_reference")
    return [deferred[name] for part in references if (name := as_text(part.get("tool_name"))) in deferred]


class PieceMaker:
    def __init__(self, options: ReadOptions, counter: Counter) -> None:
        self._namer, self._reserved, self.counter = options.namer, options.reserved_words, counter
        self._counter_id = f"{counter.name} {counter.version}"
        self._made: dict[bytes | tuple[bytes, str], Pieces] = {}
        self._sections: dict[object, Piece] = {}

    def _once(self, key: bytes, place: str, make: Callable[[], list[Piece]]) -> Pieces:
        if placed := self._made.get((key, place)):
            return placed
        if unplaced := self._made.get(key):
            placed = tuple(structs.replace(piece, place=place) for piece in unplaced)
        else:
            placed = self._made[key] = tuple(make())
            for index, piece in enumerate(placed):
                piece.place, piece.counter, piece.opens_block = place, self._counter_id, index == 0
                piece.closes_block = piece is placed[-1]
                edges = bytes([piece.opens_message, piece.opens_block, piece.closes_block])
                piece.wire = digest(piece.content, piece.wire, piece.role.encode(), edges)
        self._made[key, place] = placed
        return placed

    def tool(self, tool: Block, index: int) -> Piece:
        opening = tool.place.removesuffix(f"[{index}]")
        place = opening if opening == tool.place else opening + ANY_INDEX
        return self._once(tool_content(tool), place, lambda: [self._tool(tool)])[0]

    def _tool(self, tool: Block) -> Piece:
        wire_json = orjson.dumps(shown := _envelope(tool.data))
        server, canonical = mcp_server(tool.name), canonical_tool(tool.data)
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
            **_json_digests(shown, wire_json),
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
        return self._once(
            key, block.place, lambda: list(map(self._system_section, sections.cut_system(text)))
        )

    def _system_section(self, section: sections.Section) -> Piece:
        """A block with a line that changes is new each time, and its other sections are not."""
        key = section.kind, section.name, section.is_dynamic, digest(section.text.encode())
        if key not in self._sections:
            self._sections[key] = self._section(section, PROMPT_ROLE, self.counter.text)
        return structs.replace(self._sections[key])

    def _section(self, section: sections.Section, role: str, count: Callable[[str], int]) -> Piece:
        text, is_dialogue = section.text, section.kind == kinds.HISTORY
        content, spacing = digest(text.encode()), digest(_collapsed(text))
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
            stretches=_stretches(text.encode(), role),
            size_bytes=len(text.encode()),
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
        frame = self.counter.message_frame
        if role == "assistant" and sum(block.type == "tool_use" for block in message.blocks) > 1:
            frame += self.counter.parallel_calls_frame
        opening = digest(b"opens", sorted_json(_envelope(message.extra)) if message.extra else b"")
        is_silent = not message.blocks or "clear_at" in message.extra
        context = b"%s %d" % (role.encode(), frame)

        def pieces(block: Block, opening: bytes) -> Pieces:
            shown = _envelope(block.as_sent)
            wire_json = orjson.dumps(shown)

            loaded = _loaded_tools(block, deferred)

            def make() -> list[Piece]:
                made = self._block(block, shown, wire_json, role, count) + [
                    structs.replace(tool, form=Form.LOADED_TOOL, role="user", is_deferred=False, wire=b"")
                    for tool in loaded
                ]
                if is_silent:
                    made = [structs.replace(each, form=Form.SILENT, kind=kinds.REMINDERS) for each in made]
                elif opening:
                    made[0].tokens += frame
                made[0].opens_message, made[0].wire = bool(opening), opening
                return made

            key = digest(wire_json, context, opening, *[tool.content for tool in loaded])
            return self._once(key, block.place, make)

        blocks = message.blocks or [Block({"type": "text", "text": ""})]
        return [pieces(block, b"" if index else opening) for index, block in enumerate(blocks)]

    def _block(
        self, block: Block, shown: Json, wire_json: bytes, role: str, count: Callable[[str], int]
    ) -> list[Piece]:
        if block.type == "text":
            cut = [sections.Section(kinds.HISTORY, block.text)]
            if role != "assistant":
                cut = sections.cut_message(block.text, is_system=role in SYSTEM_ROLES)
            return [self._section(section, role, count) for section in cut]
        if block.native and block.type in ("tool_use", "tool_result"):
            # A call's arguments are a string there, whose keys can be sorted only once it is parsed.
            shown = _envelope(block.data)
        is_call, is_result = block.type == "tool_use", block.type == "tool_result"
        digests = (_result_digests if is_result else _json_digests)(shown, wire_json)
        parts = shown["content"] if is_result else [block.data]
        call_id = as_text(block.data.get("id" if is_call else "tool_use_id")).encode()
        # Gemini pairs a result with its call by the tool's name.
        name = block.name if is_call else as_text(dig(block.native, "functionResponse", "name"))
        return [
            Piece(
                kind=kinds.REMINDERS if role in SYSTEM_ROLES else kinds.HISTORY,
                form=_FORMS.get(block.type, Form.OTHER),
                role=role,
                tokens=self.counter.block(block.data, count),
                wire=b"",
                **digests,
                canonical=digests["any_spacing"],
                tool=self._namer.tool(block.name) if is_call else "",
                identity=digest(call_id) if is_call and call_id else b"",
                call_id=digest(call_id or name.encode()) if call_id or name else b"",
                stretches=_stretches(wire_json, role),
                has_image=any(part.get("type") == "image" for part in parts),
            )
        ]
