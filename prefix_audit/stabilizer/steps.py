"""The stabilizer's steps. Each replaces parts of a request and never edits the JSON it was parsed from."""

import re
from collections.abc import Set
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal

from msgspec import structs

from prefix_audit.cache.profiles import Profile
from prefix_audit.dialects.base import stand_in_text
from prefix_audit.jsonio import as_text, dig, parse_exactly
from prefix_audit.prefix import dynamic
from prefix_audit.prefix.canonical import canonical_tool, sorted_keys, tidy_lines, tool_sort_key
from prefix_audit.prefix.ir import (
    SYSTEM_ROLES,
    Arguments,
    Block,
    Message,
    Request,
    can_carry_marker,
    text_block,
)
from prefix_audit.prefix.sections import REMINDER_CLOSE, REMINDER_OPEN, cut_system
from prefix_audit.prefix.segments import ATTRIBUTION

AttributionPolicy = Literal["strip", "normalize", "preserve_as_metadata"]
ATTRIBUTION_PLACEHOLDER = "claude_code_attribution_present"


def _with_text(block: Block, text: str) -> Block:
    return block if text == block.text else Block(block.data | {"text": text}, block.place, block.marker)


def _without_empty(blocks: list[Block]) -> list[Block]:
    kept: list[Block] = []
    for block in blocks:
        if block.type != "text" or block.text.strip():
            kept.append(block)
        elif block.marker and kept:
            kept[-1] = structs.replace(kept[-1], marker=block.marker)
    return kept


def _as_reminder(text: str) -> str:
    return f"{REMINDER_OPEN}\n{text}\n{REMINDER_CLOSE}"


def lift_leading_system(request: Request) -> None:
    """System messages that open the conversation are its system prompt."""
    while request.messages and request.messages[0].role in SYSTEM_ROLES and request.messages[0].blocks:
        if any(block.type != "text" for block in request.messages[0].blocks):
            return
        request.system = request.system + request.messages[0].blocks
        request.messages = request.messages[1:]


def take_attribution(request: Request) -> list[str]:
    taken, blocks = [], []
    for block in request.system:
        if dynamic.ATTRIBUTION_NAME in block.text:
            sections = cut_system(block.text)
            taken += [section.text.rstrip("\n") for section in sections if section.kind == ATTRIBUTION]
            block = _with_text(
                block, "".join(section.text for section in sections if section.kind != ATTRIBUTION)
            )
        blocks.append(block)
    request.system = _without_empty(blocks)
    return taken


def _take_named_tool_lines(request: Request, patterns: tuple[str, ...]) -> list[str]:
    """A description's values are mostly examples, so only the lines that the user names are taken."""
    taken = {}
    for tool in request.tools if patterns else ():
        text, lines = as_text(tool.data.get("description")), list[str]()
        for start, end, _ in reversed(list(dynamic.named_spans(text, patterns))):
            lines.insert(0, f"{tool.name}: {text[start:end].strip()}")
            text = text[:start] + text[end:]
        if lines:
            tool.data, taken[tool.name] = tool.data | {"description": text}, lines
    return [line for name in sorted(taken) for line in taken[name]]


def move_dynamic_lines(request: Request, dynamic_lines: tuple[str, ...] = ()) -> int:
    """They go to a fixed place, so that a conversation that only grows still only grows.

    That place is in the first user message, behind the project context and before the prompt.
    """
    first = next((index for index, message in enumerate(request.messages) if message.role == "user"), None)
    if first is None:
        return 0
    moved, blocks = [], []
    for block in request.system:
        sections = cut_system(block.text, dynamic_lines) if block.type == "text" else []
        lines = [each.text.strip("\n") for each in sections if each.is_dynamic]
        stable = "".join(each.text for each in sections if not each.is_dynamic)
        moved += lines
        blocks.append(_with_text(block, stable) if lines else block)
    moved += _take_named_tool_lines(request, dynamic_lines)
    if moved:
        request.system, message = _without_empty(blocks), request.messages[first]
        is_context = [
            each.type == "tool_result" or each.text.startswith(REMINDER_OPEN) for each in message.blocks
        ]
        at = [*is_context, False].index(False)
        blocks = [*message.blocks[:at], text_block(_as_reminder("\n".join(moved))), *message.blocks[at:]]
        request.messages = list(request.messages)
        request.messages[first] = Message(message.role, blocks, message.extra)
    return len(moved)


def tidy_system(request: Request) -> None:
    tidied = (
        _with_text(each, tidy_lines(each.text)) if each.type == "text" else each for each in request.system
    )
    request.system = _without_empty(list(tidied))


def stabilize_tools(request: Request) -> None:
    marker = next((tool.marker for tool in request.tools if tool.marker), None)
    request.tools = [
        Block(canonical_tool(tool.data), native=tool.native)
        for tool in sorted(request.tools, key=tool_sort_key)
    ]
    if last := next(filter(can_carry_marker, reversed(request.tools)), None):
        last.marker = marker


def sort_call_inputs(request: Request) -> None:
    for message in request.messages:
        for block in message.blocks:
            if block.type == "tool_use" and "input" in block.data:
                block.data = block.data | {"input": _sorted_input(block.data["input"])}


def _sorted_input(value: Any) -> Any:
    if not isinstance(value, Arguments):
        return sorted_keys(value)
    # Parsed again, since the first parse rounds large integers. What is no JSON object stays as it came.
    with suppress(ValueError):
        if isinstance(exact := parse_exactly(value.text or "{}"), dict):
            return sorted_keys(exact)
    return value


def pair_calls(request: Request) -> None:
    """Gemini pairs a result with its call by name and order; every other API needs an id."""
    unanswered: dict[str, list[str]] = {}
    for index, message in enumerate(request.messages):
        for at, block in enumerate(message.blocks):
            if block.type == "tool_use" and not block.data.get("id"):
                block.data = block.data | {"id": f"call_{index}_{at}"}
                unanswered.setdefault(block.name, []).append(block.data["id"])
            elif block.type == "tool_result" and not block.data.get("tool_use_id"):
                waiting = unanswered.get(as_text(dig(block.native, "functionResponse", "name")))
                block.data = block.data | {"tool_use_id": waiting.pop(0) if waiting else None}


def shorten_tool_names(request: Request, longest: int) -> dict[str, str]:
    """Returns the original of each new name, since replies will call the tool by the new one."""
    originals = {}

    def accepted(name: str) -> str:
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        if plain == name and len(name) <= longest:
            return name
        short = f"{plain[: max(longest - 9, 0)]}_{sha256(name.encode()).hexdigest()[:8]}"
        originals[short] = name
        return short

    calls = [block for message in request.messages for block in message.blocks if block.type == "tool_use"]
    for block in [*(tool for tool in request.tools if "input_schema" in tool.data), *calls]:
        if (name := accepted(block.name)) != block.name:
            block.data = block.data | {"name": name}
    if choice := request.settings.get("tool_choice"):
        shortened = {original: short for short, original in originals.items()}
        request.settings = request.settings | {"tool_choice": _renamed(choice, shortened)}
    return originals


def _renamed(choice: Any, names: dict[str, str]) -> Any:
    """A choice names one tool, or lists the allowed ones."""
    if isinstance(choice, dict):
        return {
            key: names.get(as_text(value), value) if key == "name" else _renamed(value, names)
            for key, value in choice.items()
        }
    return [_renamed(each, names) for each in choice] if isinstance(choice, list) else choice


def fit_for_claude(request: Request) -> None:
    """What the other APIs allow and Claude's do not."""
    for message in request.messages:
        message.blocks = [
            block
            for block in message.blocks
            if block.type != "reasoning" and (block.type != "text" or block.text)
        ]
        for block in message.blocks:
            if key := {"tool_use": "id", "tool_result": "tool_use_id"}.get(block.type):
                block.data = block.data | {key: re.sub(r"[^A-Za-z0-9_-]", "_", str(block.data.get(key)))}
    request.messages = [message for message in request.messages if message.blocks]
    if isinstance(temperature := request.settings.get("temperature"), int | float):
        request.settings = request.settings | {"temperature": min(temperature, 1)}


def rewrite_roles(request: Request, accepted: tuple[str, ...], misplaced: Set[int] = frozenset()) -> int:
    """In place: moving a system message to the front would break the cache on every new one."""
    messages, count = [], 0
    for index, message in enumerate(request.messages):
        if message.role in accepted and index not in misplaced:
            messages.append(message)
            continue
        count += 1
        if message.role == "developer" and "system" in accepted and index not in misplaced:
            messages.append(structs.replace(message, role="system"))
        elif blocks := _without_empty(message.blocks):
            wrapped = [
                each
                if each.type == "image"
                else text_block(_as_reminder(stand_in_text(each.data)), marker=each.marker)
                for each in blocks
            ]
            messages.append(Message("user", wrapped))
    request.messages = messages
    return count


def remove_reserved_keywords(request: Request, profile: Profile) -> int:
    count = 0
    for blocks in [request.system, *(each.blocks for each in request.messages if each.role in SYSTEM_ROLES)]:
        for index, block in enumerate(blocks):
            text = block.text
            for keyword in profile.reserved_keywords:
                text = text.replace(keyword, "[removed]")
            count += text != block.text
            blocks[index] = _with_text(block, text)
    return count
