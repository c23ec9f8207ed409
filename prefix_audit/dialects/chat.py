"""OpenAI Chat Completions."""

from collections.abc import Iterator
from typing import Any

from prefix_audit.dialects import base, openai_parts
from prefix_audit.jsonio import Json, as_text, dig, present, without
from prefix_audit.prefix.ir import THINKING_TYPES, Block, Message, Request

NAME = "chat"
_SETTINGS = {
    "max_completion_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "stop": "stop_sequences",
    "stream": "stream",
    "reasoning_effort": "effort",
}


def _parse_head(body: Json) -> tuple[Request, int]:
    system, count = base.leading_system(body["messages"], "messages", _parse_message)
    extra = openai_parts.other_fields(body, "messages")
    settings = base.take_settings(extra, {"max_tokens": "max_tokens", "verbosity": "verbosity"} | _SETTINGS)
    settings |= present(
        tool_choice=openai_parts.parse_choice(body),
        schema=dig(body, "response_format", "json_schema", "schema"),
    )
    if isinstance(settings.get("stop_sequences"), str):
        settings["stop_sequences"] = [settings["stop_sequences"]]
    marker = openai_parts.request_marker(body)
    return Request(NAME, as_text(body.get("model")), system, [], [], settings, extra, marker), count


def _parse_message(raw: Json) -> Message:
    role, content = as_text(raw.get("role")), raw.get("content")
    extra = without(openai_parts.unmarked(raw), "role", "content", "tool_calls", "tool_call_id")
    if role == "tool":
        role, blocks = "user", [openai_parts.parse_result(raw.get("tool_call_id"), content, ".content")]
    else:
        blocks = base.parse_content(content, ".content", openai_parts.parse_part)
    for index, call in enumerate(base.objects(raw.get("tool_calls"), "tool_calls")):
        blocks.append(openai_parts.parse_call(call, f".tool_calls[{index}]", is_nested=True))
    if blocks and (marker := openai_parts.marker_of(raw)):
        blocks[-1].marker = marker
    return Message(role, blocks, extra, isinstance(content, str))


def _render_part(block: Block, is_native: bool) -> Json:
    url = openai_parts.source_url(block.data)
    if is_native:
        part = block.as_sent
    elif block.type == "image" and url:
        part = {"type": "image_url", "image_url": {"url": url}}
    elif block.type == "document" and url.startswith("data:"):
        part = {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    else:
        part = {"type": "text", "text": base.stand_in_text(block.data)}
    return openai_parts.marked(part, block)


def _render_content(blocks: list[Block], is_native: bool, *, may_be_parts: bool = True) -> Any:
    parts = [_render_part(block, is_native) for block in blocks]
    is_text = all(part.get("type") == "text" and len(part) == 2 for part in parts)
    return (
        "\n".join(part["text"] for part in parts) if is_text and not (may_be_parts and parts[1:]) else parts
    )


def _render_results(results: list[Block], extra: Json) -> tuple[list[Json], list[Block]]:
    """Tool messages hold text only, so their images and files are returned to follow them."""
    messages, media = [], []
    for result in results:
        parts = openai_parts.result_blocks(result)
        media += [part for part in parts if part.type in ("image", "document")]
        content = _render_content([part for part in parts if part.type not in ("image", "document")], False)
        messages.append(
            {"role": "tool", "tool_call_id": result.data.get("tool_use_id"), "content": content} | extra
        )
    return messages, media


def _render_call(block: Block, is_native: bool) -> Json:
    call = {"id": block.data.get("id"), "type": "function", "function": openai_parts.render_call(block)}
    return openai_parts.marked(block.as_sent if is_native and block.native else call, block, is_content=False)


def _render_tool(tool: Block) -> Json:
    function = {"type": "function", "function": openai_parts.render_function(tool)}
    return openai_parts.marked(function if "input_schema" in tool.data else tool.data, tool, is_content=False)


def _render_message(message: Message, is_native: bool, style: base.Style) -> Iterator[Json]:
    extra = message.extra if is_native else {}
    if thoughts := [as_text(each.data.get("thinking")) for each in message.blocks if each.type == "thinking"]:
        extra = extra | present(reasoning_content="\n".join(thoughts) if style.takes_reasoning else None)
    results, media = _render_results([each for each in message.blocks if each.type == "tool_result"], extra)
    yield from results
    calls = [_render_call(block, is_native) for block in message.blocks if block.type == "tool_use"]
    left_out = ("tool_use", "tool_result", *(() if is_native else THINKING_TYPES))
    blocks = media + [block for block in message.blocks if block.type not in left_out]
    if blocks or calls or ((is_native or extra) and not results):
        content = _render_content(blocks, is_native) if blocks or not calls else None
        yield {"role": message.role, "content": content} | present(tool_calls=calls or None) | extra


def _translated_settings(settings: Json) -> Json:
    body = base.spell_settings(settings, _SETTINGS)
    if "schema" in settings:
        schema = {"name": "output", "schema": settings["schema"]}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if settings.get("stream"):
        # Without this a stream reports no usage.
        body["stream_options"] = {"include_usage": True}
    return body


def _render(request: Request, style: base.Style) -> Json:
    is_native = request.dialect == NAME
    messages = []
    if request.system:
        content = _render_content(request.system, is_native, may_be_parts=style.system_blocks)
        role = "developer" if style.system_mode == "developer_message" else "system"
        messages.append({"role": role, "content": content})
    # Responses gives each call an item of its own; Chat wants a turn's calls in one message.
    turns = base.merged_turns(request.messages) if request.dialect == "responses" else request.messages
    messages += [each for message in turns for each in _render_message(message, is_native, style)]
    return {
        "model": request.model,
        **(request.extra if is_native else _translated_settings(request.settings)),
        **openai_parts.render_choice(request, is_native=is_native, is_nested=True),
        **present(cache_control=request.marker, tools=list(map(_render_tool, request.tools)) or None),
        "messages": messages,
    }


DIALECT = base.Dialect(
    NAME,
    "messages",
    _parse_head,
    lambda body: body.get("tools"),
    lambda body: openai_parts.parse_tools(body.get("tools")),
    _parse_message,
    _render,
    openai_parts.parse_tool,
)
