"""OpenAI Responses."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any

from msgspec.structs import replace

from prefix_audit.dialects import base, openai_parts
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without
from prefix_audit.prefix.ir import THINKING_TYPES, Block, Message, Request, text_block

NAME = "responses"
_SETTINGS = {
    "max_output_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "stream": "stream",
}


def _parse_head(body: Json) -> tuple[Request, int]:
    system, count = base.leading_system(body["input"], "input", _parse_message)
    if instructions := as_text(body.get("instructions")):
        system.insert(0, text_block(instructions, "instructions"))
    extra = openai_parts.other_fields(body, "input", "instructions")
    settings = base.take_settings(extra, _SETTINGS) | present(
        tool_choice=openai_parts.parse_choice(body),
        effort=dig(body, "reasoning", "effort"),
        schema=dig(body, "text", "format", "schema"),
        verbosity=dig(body, "text", "verbosity"),
    )
    marker = openai_parts.request_marker(body)
    return Request(NAME, as_text(body.get("model")), system, [], [], settings, extra, marker), count


def _tools_items(body: Json) -> list[tuple[int, Json]]:
    items = body["input"] if isinstance(body["input"], list) else []
    opening = takewhile(lambda item: base.is_tools_item(item) or base.is_system_item(item), items)
    return [(index, item) for index, item in enumerate(opening) if base.is_tools_item(item)]


def _raw_tools(body: Json) -> Any:
    items = _tools_items(body)
    return [body.get("tools"), items] if items else body.get("tools")


def _parse_tools(body: Json) -> list[Block]:
    """A tools item groups its tools in namespaces. Each member is a tool, and names its namespace."""
    tools = openai_parts.parse_tools(body.get("tools"))
    for index, item in _tools_items(body):
        for listed in openai_parts.parse_tools(item.get("tools"), f"input[{index}]."):
            members = [listed]
            if listed.type == "namespace":
                members = openai_parts.parse_tools(listed.data.get("tools"), f"{listed.place}.")
                for member in members:
                    member.data["namespace"] = without(listed.data, "tools")
            tools += [replace(member, native=without(item, "tools")) for member in members]
    return tools


def _parse_message(raw: Json) -> Message:
    kind = as_text(raw.get("type")) or "message"
    if kind == "message":
        blocks = base.parse_content(raw.get("content"), ".content", openai_parts.parse_part)
        extra = without(raw, "role", "content")
        return Message(as_text(raw.get("role")), blocks, extra, isinstance(raw.get("content"), str))
    if kind == "function_call":
        return Message("assistant", [openai_parts.parse_call(raw, "", is_nested=False)])
    if kind == "function_call_output":
        return Message("user", [openai_parts.parse_result(raw.get("call_id"), raw.get("output"), ".output")])
    is_input = kind.endswith(("_output", "_response")) or "role" in raw
    return Message("user" if is_input else "assistant", [Block(raw, native=raw)])


def _render_part(block: Block, is_native: bool) -> Json:
    url = openai_parts.source_url(block.data)
    if is_native and block.native:
        part = block.native
    elif block.type == "image" and url:
        part = {"type": "input_image", "image_url": url, "detail": "auto"}
    elif block.type == "document" and url.startswith("data:"):
        part = {"type": "input_file", "filename": "document.pdf", "file_data": url}
    else:
        part = {"type": "input_text", "text": base.stand_in_text(block.data)}
    return openai_parts.marked(part, block)


def _render_content(blocks: list[Block], is_native: bool) -> Any:
    parts = [_render_part(block, is_native) for block in blocks]
    is_plain = len(parts) == 1 and parts[0].get("type") == "input_text" and len(parts[0]) == 2
    return parts[0]["text"] if is_plain else parts or ""


def _render_item(block: Block, is_native: bool) -> Json:
    if block.type == "tool_result":
        output = _render_content(openai_parts.result_blocks(block), False)
        return {"type": "function_call_output", "call_id": block.data.get("tool_use_id"), "output": output}
    if is_native and block.native:
        return block.as_sent
    return {"type": "function_call", "call_id": block.data.get("id")} | openai_parts.render_call(block)


def _render_message(message: Message, is_native: bool) -> Iterator[Json]:
    def is_item(block: Block) -> bool:
        return block.type in ("tool_use", "tool_result") or (
            is_native and bool(block.native) and not block.place
        )

    kept = [block for block in message.blocks if is_native or block.type not in THINKING_TYPES]
    for are_items, run in groupby(kept, is_item):
        blocks = list(run)
        if are_items:
            yield from (_render_item(block, is_native) for block in blocks)
        elif message.role == "assistant" and not is_native:
            # Output parts need the id of the response that made them; a string does not.
            yield {"role": "assistant", "content": base.joined_text(blocks)}
        else:
            content = _render_content(blocks, is_native)
            yield {"role": message.role, "content": content} | (message.extra if is_native else {})


def _translated_settings(settings: Json) -> Json:
    body = base.spell_settings(settings, _SETTINGS)
    if "effort" in settings:
        body["reasoning"] = {"effort": settings["effort"]}
    if "schema" in settings:
        body["text"] = {"format": {"type": "json_schema", "name": "output", "schema": settings["schema"]}}
    return body


def _render_tool(tool: Block, is_native: bool) -> Json:
    if "input_schema" not in tool.data:
        return tool.data
    own = without(tool.data, "input_schema") if is_native else {}
    # Responses is strict unless told otherwise, which most schemas from other APIs would fail.
    strict = {"strict": None if is_native else False}
    tool_json = {"type": "function"} | strict | own | openai_parts.render_function(tool)
    return dict(sorted(tool_json.items()))


def _render_tools_items(tools: list[Block]) -> Iterator[Json]:
    for item, in_item in groupby(tools, lambda tool: tool.native or {}):
        listed: list[Json] = []
        for namespace, members in groupby(in_item, lambda tool: as_object(tool.data.get("namespace"))):
            rendered = [without(_render_tool(member, True), "namespace") for member in members]
            listed += [namespace | {"tools": rendered}] if namespace else rendered
        yield item | {"tools": listed}


def _render(request: Request, style: base.Style) -> Json:
    is_native = request.dialect == NAME
    items = [item for message in request.messages for item in _render_message(message, is_native)]
    in_items = [tool for tool in request.tools if is_native and tool.native]
    tools = [_render_tool(tool, is_native) for tool in request.tools if not (is_native and tool.native)]
    instructions = None
    # `instructions` would stand before a tools item, and the client put its system text after it.
    if request.system and style.system_mode == "instructions" and not in_items:
        instructions = base.joined_text(request.system)
    elif request.system:
        role = "system" if style.system_mode == "messages_system" else "developer"
        items.insert(0, {"role": role, "content": _render_content(request.system, is_native)})
    return {
        "model": request.model,
        **(request.extra if is_native else _translated_settings(request.settings)),
        **openai_parts.render_choice(request, is_native=is_native, is_nested=False),
        **present(cache_control=request.marker, tools=tools or None, instructions=instructions),
        "input": [*_render_tools_items(in_items), *items],
    }


DIALECT = base.Dialect(
    NAME,
    "input",
    _parse_head,
    _raw_tools,
    _parse_tools,
    _parse_message,
    _render,
)
