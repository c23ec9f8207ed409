"""Anthropic Messages, as the Claude API, Bedrock's InvokeModel and Vertex take it."""

from typing import Any

from prefix_audit.dialects import base
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without
from prefix_audit.prefix.ir import THINKING_TYPES, Block, Message, Request

NAME = "anthropic"
_SETTINGS = {name: name for name in ("max_tokens", "temperature", "top_p", "stop_sequences", "stream")}
# The API demands a limit, which the other dialects may leave out.
_DEFAULT_MAX_TOKENS = 8192


def parse_block(raw: Json, place: str) -> Block:
    parts = raw.get("content")
    if isinstance(parts, list) and (
        inner := next(filter(None, (dig(part, "cache_control") for part in parts)), None)
    ):
        # A marker inside a tool result marks the result.
        parts = [without(part, "cache_control") if isinstance(part, dict) else part for part in parts]
        raw = {"cache_control": inner} | raw | {"content": parts}
    if "cache_control" not in raw:
        return Block(raw, place)
    return Block(without(raw, "cache_control"), place, as_object(raw["cache_control"]) or None)


def _parse_head(body: Json) -> tuple[Request, int]:
    system = base.parse_content(body.get("system") or None, "system", parse_block)
    extra = without(body, "model", "system", "tools", "tool_choice", "messages", "cache_control")
    settings = base.take_settings(extra, _SETTINGS) | present(
        tool_choice=body.get("tool_choice"),
        effort=dig(body, "output_config", "effort"),
        schema=dig(body, "output_config", "format", "schema") or dig(body, "output_format", "schema"),
        thinking=body.get("thinking"),
    )
    marker = as_object(body.get("cache_control")) or None
    return Request(NAME, as_text(body.get("model")), system, [], [], settings, extra, marker), 0


def _parse_tools(body: Json) -> list[Block]:
    tools = base.objects(body.get("tools"), "tools")
    return [parse_block(tool, f"tools[{index}]") for index, tool in enumerate(tools)]


def _parse_message(raw: Json) -> Message:
    content = raw.get("content")
    blocks = base.parse_content(content, ".content", parse_block)
    return Message(
        as_text(raw.get("role")), blocks, without(raw, "role", "content"), isinstance(content, str)
    )


def _render_block(block: Block, is_native: bool) -> Json:
    is_known = block.type in ("text", "image", "document", "tool_use", "tool_result", *THINKING_TYPES)
    data = block.data if is_native or is_known else {"type": "text", "text": base.stand_in_text(block.data)}
    return data | present(cache_control=block.marker)


def _render_message(message: Message, is_native: bool) -> Json:
    blocks = message.blocks
    content: Any = [_render_block(block, is_native) for block in blocks]
    if message.is_plain and len(blocks) == 1 and blocks[0].type == "text" and not blocks[0].marker:
        content = blocks[0].text
    return {"role": message.role, "content": content} | (message.extra if is_native else {})


def _translated_settings(settings: Json) -> Json:
    schema = settings.get("schema")
    output = present(
        effort=settings.get("effort"), format=schema and {"type": "json_schema", "schema": schema}
    )
    body = {"max_tokens": _DEFAULT_MAX_TOKENS} | base.spell_settings(settings, _SETTINGS)
    return body | present(output_config=output or None, thinking=settings.get("thinking"))


def _render(request: Request, style: base.Style) -> Json:
    is_native = request.dialect == NAME
    system: Any = [_render_block(block, is_native) for block in request.system]
    if not style.system_blocks:
        system = base.joined_text(request.system)
    messages = request.messages if is_native else base.merged_turns(request.messages)
    rendered = [_render_message(message, is_native) for message in messages]
    return {
        **present(model=request.model or None, cache_control=request.marker),
        **(request.extra if is_native else _translated_settings(request.settings)),
        **present(
            tool_choice=request.settings.get("tool_choice"),
            tools=[tool.data | present(cache_control=tool.marker) for tool in request.tools] or None,
            system=system or None,
        ),
        # Last, since Vertex is reported to miss when messages precede the prefix.
        "messages": rendered,
    }


DIALECT = base.Dialect(
    NAME,
    "messages",
    _parse_head,
    lambda body: body.get("tools"),
    _parse_tools,
    _parse_message,
    _render,
    parse_block,
)
