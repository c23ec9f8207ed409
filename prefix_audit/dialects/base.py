"""What a dialect provides, and the steps that dialects share."""

from collections.abc import Callable, Iterable
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_text, exact_json
from prefix_audit.prefix.ir import SYSTEM_ROLES, Arguments, Block, Message, Request, text_block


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
    # The part of a body that holds its tools, and the tools of a body.
    raw_tools: Callable[[Json], Any]
    tools: Callable[[Json], list[Block]]
    parse_message: Callable[[Json], Message]
    render: Callable[[Request, Style], Json]
    # Where `tools` is a plain list: one of its items, given its path.
    parse_tool: Callable[[Json, str], Block] | None = None

    def history(self, body: Json) -> list[Any]:
        items = body[self.history_key]
        return items if isinstance(items, list) else [{"role": "user", "content": items}]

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
    """A lone string or block has no index in its path."""
    if not isinstance(content, list):
        return [] if content is None else [_parse_item(content, place, parse_block)]
    return [_parse_item(item, f"{place}[{at}]", parse_block) for at, item in enumerate(content)]


def _parse_item(item: Any, place: str, parse_block: Callable[[Json, str], Block]) -> Block:
    if isinstance(item, dict):
        return parse_block(item, place)
    if isinstance(item, str):
        return text_block(item, place)
    raise BadRecordError("content is neither text nor a list of blocks")


def is_system_item(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in SYSTEM_ROLES and "content" in item


def is_tools_item(item: Any) -> bool:
    """Codex, from 0.144, lists its tools in an item among the opening system messages."""
    return isinstance(item, dict) and item.get("type") == "additional_tools"


def leading_system(items: Any, key: str, parse_message: Callable[[Json], Message]) -> tuple[list[Block], int]:
    """OpenAI's APIs open the message list with the system prompt."""
    blocks: list[Block] = []
    count = 0
    for item in items if isinstance(items, list) else ():
        is_system = is_system_item(item)
        if not is_system and not is_tools_item(item):
            break
        for block in parse_message(item).blocks if is_system else ():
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
    parsed = Arguments(value if isinstance(value, dict) else {"arguments": value})
    parsed.text = as_text(arguments)
    return parsed


def as_json_text(value: Any) -> str:
    return exact_json(value).decode()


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
