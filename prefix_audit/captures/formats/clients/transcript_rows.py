"""The fields of a transcript's rows that are read. The decoder skips all others, which is most of a file."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from prefix_audit.captures.times import parse_time
from prefix_audit.jsonio import Json, as_object, as_text, dig, without

_ROW_START = b'{"parentUuid":'


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    # A tool's result. Results are most of the text, and are only measured.
    content: Raw = Raw()
    tool_use_id: str = ""
    tool_name: str = ""
    # Of a block that marks where one model declined and another took over.
    declined: Any = field(default=None, name="from")
    trigger: Any = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    usage: Json | None = None
    stop_details: Any = None
    diagnostics: Any = None


class Progress(Struct, gc=False, rename="camel"):
    hook_name: str | None = None
    agent_id: str | None = None
    # A row of a subagent's conversation.
    message: "Row | str | None" = None


class Thinking(Struct, gc=False, rename="camel"):
    level: Any = None
    disabled: Any = None
    max_thinking_tokens: Any = None


class Row(Struct, gc=False, rename="camel"):
    type: str
    subtype: str | None = None
    uuid: str | None = None
    # Null starts a conversation. A row that lacks the field says nothing.
    parent_uuid: str | None = ""
    logical_parent_uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    session_id: str | None = None
    agent_id: str | None = None
    attribution_agent: str | None = None
    is_sidechain: bool | None = None
    cwd: str | None = None
    version: str | None = None
    request_id: str | None = None
    request_ref: str | None = None
    message: Message | None = None
    data: Progress | None = None
    parent_call: str | None = field(default=None, name="parentToolUseID")
    attachment: Json | None = None
    rendered: list[Block] | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    permission_mode: str | None = None
    thinking_metadata: Thinking | None = None
    effort: Any = None


decode_row, _decode_blocks = msgspec.json.Decoder(Row).decode, msgspec.json.Decoder(list[Block]).decode
_LIST_START = ord("[")
_OPTIONAL_PARTS = ("data", "attachment", "rendered", "thinkingMetadata")


def inner_blocks(block: Block) -> list[Block]:
    """Empty where the content is text, or has an unknown shape."""
    if block.content and memoryview(block.content)[0] == _LIST_START:
        with suppress(ValueError, RecursionError):
            return _decode_blocks(block.content)
    return []


def argument(call: Block | None, name: str) -> str:
    return as_text(dig(call and call.input, name))


def with_usual_times(row: Json) -> Json:
    """A row that another tool has rewritten may spell its time in any way."""
    seconds = parse_time(row.get("timestamp"))
    row = row | {"timestamp": None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()}
    data = as_object(row.get("data"))
    if isinstance(inner := data.get("message"), dict):
        row["data"] = data | {"message": with_usual_times(inner)}
    return row


def essentials(row: Json) -> Json:
    """What is left of a row whose content has an unknown shape: its links and its usage."""
    kept = without(row, *_OPTIONAL_PARTS) | {"message": without(as_object(row.get("message")), "content")}
    data = as_object(row.get("data"))
    if "type" in (inner := as_object(data.get("message"))):
        kept["data"] = data | {"message": essentials(inner)}
    return kept


def split_line(line: bytes) -> list[bytes]:
    """Two writers, or a crash in the middle of a row, leave several rows on one line."""
    if b'"parentUuid"' not in line:
        return [line]
    with suppress(ValueError, RecursionError):
        return [bytes(row) for row in msgspec.json.Decoder(Raw).decode_lines(line.replace(b"\0", b""))]
    start = line.rfind(_ROW_START)
    return [line[:start] + b"\n", line[start:]] if start > 0 else [line]
