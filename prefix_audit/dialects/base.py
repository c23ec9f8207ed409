"""What a dialect provides, and the steps that dialects share."""

from collections.abc import Callable, Iterable
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_text
from prefix_audit.prefix.ir import SYSTEM_ROLES, Block, Message, Request, text_block


class Style(Struct, frozen=True):
    """How a target wants a request spelled."""

    system_mode: str = "top_level_system"
    system_blocks: bool = True
    # Open engines take earlier thinking as `reasoning_content`; OpenAI does not.
    takes_reasoning: bool = False


class Dialect(Struct, frozen=True):
    name: str
    history_key: str
    # Everything but tools and messages, and how many leading messages were system text.
    parse_head: Callable[[Json], tuple[Request, int]]
    raw_tools: Callable[[Json], Any]
    parse_tools: Callable[[list[Json]], list[Block]]
    parse_message: Callable[[Json], Message]
    render: Callable[[Request, Style], Json]

    def history(self, body: Json) -> list[Any]:
        items = body[self.history_key]
        return items if isinstance(items, list) else [{"role": "user", "content": items}]

    def tools(self, body: Json) -> list[Block]:
        return self.parse_tools(objects(self.raw_tools(body), "tools"))

    def message(self, item: Any) -> Message:
        if not isinstance(item, dict):
            raise BadRecordError("a message is not an object")
        return self.parse_message(item)

    def parse(self, body: Json) -> Request:
        request, leading = self.parse_head(body)
        request.tools = self.tools(body)
        request.messages = [self.message(item) for item in self.history(body)[leading:]]
        return request


def objects(value: Any, what: str) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRecordError(f"{what} is not a list of objects")
    return value


def parse_content(content: Any, place: str, parse_block: Callable[[Json, str], Block]) -> list[Block]:
    items = content if isinstance(content, list) else [] if content is None else [content]
    if not all(isinstance(item, str | dict) for item in items):
        raise BadRecordError("content is neither text nor a list of blocks")
    return [
        text_block(item, f"{place}[{at}]") if isinstance(item, str) else parse_block(item, f"{place}[{at}]")
        for at, item in enumerate(items)
    ]


def leading_system(items: Any, key: str, parse_message: Callable[[Json], Message]) -> tuple[list[Block], int]:
    """OpenAI's APIs open the message list with the system prompt."""
    blocks: list[Block] = []
    count = 0
    for item in items if isinstance(items, list) else ():
        if not isinstance(item, dict) or item.get("role") not in SYSTEM_ROLES or "content" not in item:
            break
        for block in parse_message(item).blocks:
            block.place = f"{key}[{count}]{block.place}"
            blocks.append(block)
        count += 1
    return blocks, count


def take_settings(extra: Json, names: dict[str, str]) -> Json:
    """Read the fields that `names` maps to shared settings."""
    return {setting: extra[field] for field, setting in names.items() if extra.get(field) is not None}


def spell_settings(settings: Json, names: dict[str, str]) -> Json:
    return {field: settings[setting] for field, setting in names.items() if setting in settings}


def parse_arguments(arguments: Any) -> Json:
    if isinstance(arguments, dict):
        return arguments
    try:
        value = orjson.loads(as_text(arguments) or "{}")
    except orjson.JSONDecodeError:
        value = arguments
    return value if isinstance(value, dict) else {"arguments": value}


def as_json_text(value: Any) -> str:
    return orjson.dumps(value).decode()


def stand_in_text(data: Json) -> str:
    """A block that the target has no form for is passed on as text rather than lost."""
    if data.get("type") == "tool_reference":
        return f"Tool loaded: {data.get('tool_name')}"
    return as_text(data.get("text")) if data.get("type") == "text" else as_json_text(data)


def joined_text(blocks: Iterable[Block]) -> str:
    return "\n".join(stand_in_text(block.data) for block in blocks)


def merged_turns(messages: Iterable[Message]) -> list[Message]:
    """Neighbours of one role as one message, for APIs whose roles must alternate."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role:
            # Results must open a user turn.
            blocks = sorted(merged[-1].blocks + message.blocks, key=lambda block: block.type != "tool_result")
            merged[-1] = Message(message.role, blocks)
        elif message.blocks:
            merged.append(message)
    return merged
