"""One shape for the requests of every wire API.

Blocks, tools and settings are held in the shapes of Anthropic Messages, which can express the others.
"""

from enum import Enum
from typing import Any

from msgspec import Struct

from prefix_audit.jsonio import Json, as_object, as_text, exact_json

SYSTEM_ROLES = ("system", "developer")
THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
# Stands for a message that the capture names but does not hold.
UNSEEN_TYPE = "prefix_audit_unseen"
FIVE_MINUTES, ONE_HOUR = 300, 3600


class Arguments(dict[str, Any]):
    """A call's input that came as a string. A cache sees that string, so it lasts as long as the input."""

    __slots__ = ("text",)
    text: str


class Slot(Enum):
    """Stands in a call's native form for a value that only the block's `data` holds."""

    ID = "id"
    NAME = "name"
    INPUT = "input"
    INPUT_AS_TEXT = "input as text"

    def value_in(self, call: Json) -> Any:
        if self is not Slot.INPUT_AS_TEXT:
            return call.get(self.value)
        arguments = call.get("input", {})
        return arguments.text if isinstance(arguments, Arguments) else exact_json(arguments).decode()


def with_slots(raw: Json, **slots: Slot) -> Json:
    return {key: slots.get(key, value) for key, value in raw.items()}


def _filled(value: Any, call: Json) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, call) for key, item in value.items()}
    return value.value_in(call) if isinstance(value, Slot) else value


class Block(Struct):
    """A content block or a tool definition."""

    data: Json
    # Its JSON path: whole for tools and system text, below the message otherwise.
    place: str = ""
    marker: Json | None = None
    # The original, where another dialect says more than `data` can. For a tool, the item that lists it.
    native: Json | None = None

    @property
    def as_sent(self) -> Json:
        """A content block as its own dialect spells it."""
        if self.native and self.type == "tool_use":
            return as_object(_filled(self.native, self.data))
        return self.native or self.data

    @property
    def type(self) -> str:
        return as_text(self.data.get("type"))

    @property
    def text(self) -> str:
        return as_text(self.data.get("text"))

    @property
    def name(self) -> str:
        return as_text(self.data.get("name")) or self.type


class Message(Struct):
    role: str
    blocks: list[Block]
    # The message's other fields, in its own dialect.
    extra: Json = {}
    # Whether content was a bare string, which rendering keeps where it can.
    is_plain: bool = False


class Request(Struct):
    dialect: str
    model: str
    system: list[Block]
    tools: list[Block]
    messages: list[Message]
    # What every dialect can say: max_tokens, tool_choice, effort and so on.
    settings: Json
    # The body's remaining fields, in its own dialect.
    extra: Json
    # A marker on the request as a whole: the backend places it.
    marker: Json | None = None


def text_block(text: str, place: str = "", marker: Json | None = None) -> Block:
    return Block({"type": "text", "text": text}, place, marker)


def result_parts(data: Json) -> list[Json]:
    """A tool result's content as a list of blocks, whichever way it was written."""
    content: Any = data.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"type": "text", "text": str(part)} for part in parts]


def can_carry_marker(block: Block) -> bool:
    is_empty_text = block.type == "text" and not block.text
    return not (is_empty_text or block.type in THINKING_TYPES or block.data.get("defer_loading"))


def mcp_server(tool_name: str) -> str | None:
    return tool_name.split("__")[1] if tool_name.startswith("mcp__") else None


def marker_ttl(marker: Json) -> int:
    return ONE_HOUR if marker.get("ttl") == "1h" else FIVE_MINUTES


def may_follow(before: str, role: str) -> bool:
    """Claude takes a system message after a user turn and before the reply, and nowhere else."""
    return not ((role == "system" and before in ("", "assistant")) or (role == "user" and before == "system"))


def misplaced_system_messages(messages: list[Message]) -> set[int]:
    misplaced: set[int] = set()
    before, run = "", []
    for index, message in enumerate(messages):
        if message.role in SYSTEM_ROLES:
            run += [index] if message.blocks else []
            misplaced.update(() if may_follow(before, "system") else run)
        elif message.blocks:
            misplaced.update(() if may_follow("system", message.role) else run)
            before, run = message.role, []
    return misplaced
