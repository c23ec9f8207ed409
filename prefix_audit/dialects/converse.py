"""Bedrock Converse, where a breakpoint is an element of its own."""

from collections.abc import Callable
from typing import Any

from prefix_audit.dialects import base
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without
from prefix_audit.prefix.ir import Block, Message, Request, Slot, result_parts, text_block, with_slots

NAME = "converse"
_SETTINGS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop_sequences",
}


def _native(raw: Json) -> Json | None:
    if call := as_object(raw.get("toolUse")):
        return raw | {"toolUse": with_slots(call, toolUseId=Slot.ID, name=Slot.NAME, input=Slot.INPUT)}
    return None if "text" in raw or "toolSpec" in raw else raw


def _parse_list(items: Any, place: str, parse: Callable[[Json], Json]) -> list[Block]:
    blocks: list[Block] = []
    for index, raw in enumerate(base.objects(items, "content")):
        if "cachePoint" not in raw:
            blocks.append(Block(parse(raw), f"{place}[{index}]", native=_native(raw)))
        elif blocks:
            blocks[-1].marker = {"type": "ephemeral"} | present(ttl=dig(raw, "cachePoint", "ttl"))
    return blocks


def _parse_block(raw: Json) -> Json:
    kind, value = next(iter(raw.items()), ("", None))
    fields = as_object(value)
    if kind in ("text", "json"):
        return text_block(as_text(value) if kind == "text" else base.as_json_text(value)).data
    if kind == "toolUse":
        name, arguments = fields.get("name"), fields.get("input")
        return {"type": "tool_use", "id": fields.get("toolUseId"), "name": name, "input": arguments}
    if kind == "toolResult":
        content = [_parse_block(part) for part in base.objects(fields.get("content"), "content")]
        result = {"type": "tool_result", "tool_use_id": fields.get("toolUseId"), "content": content}
        return result | present(is_error=fields.get("status") == "error" or None)
    data = dig(fields, "source", "bytes")
    if data and (kind == "image" or fields.get("format") == "pdf"):
        media_type = f"image/{fields.get('format')}" if kind == "image" else "application/pdf"
        return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
    if thought := as_object(fields.get("reasoningText")):
        return {
            "type": "thinking",
            "thinking": thought.get("text"),
            "signature": thought.get("signature", ""),
        }
    if "redactedContent" in fields:
        return {"type": "redacted_thinking", "data": fields["redactedContent"]}
    return {"type": f"converse_{kind}"} | raw


def _parse_tool(raw: Json) -> Json:
    spec = as_object(raw.get("toolSpec"))
    return without(spec, "inputSchema") | {"input_schema": dig(spec, "inputSchema", "json")} if spec else raw


def _parse_head(body: Json) -> tuple[Request, int]:
    model_fields = as_object(body.get("additionalModelRequestFields"))
    choice = next(iter(as_object(dig(body, "toolConfig", "toolChoice")).items()), None)
    settings = base.take_settings(as_object(body.get("inferenceConfig")), _SETTINGS) | present(
        tool_choice=choice and {"type": choice[0]} | as_object(choice[1]),
        thinking=model_fields.get("thinking"),
        effort=dig(model_fields, "output_config", "effort"),
    )
    system = _parse_list(body.get("system"), "system", _parse_block)
    extra = without(body, "modelId", "system", "toolConfig", "messages")
    return Request(NAME, as_text(body.get("modelId")), system, [], [], settings, extra), 0


def _parse_message(raw: Json) -> Message:
    return Message(as_text(raw.get("role")), _parse_list(raw.get("content"), ".content", _parse_block))


def _render_block(data: Json) -> Json:
    kind, source = data.get("type"), as_object(data.get("source"))
    if kind == "tool_use":
        return {
            "toolUse": {"toolUseId": data.get("id"), "name": data.get("name"), "input": data.get("input")}
        }
    if kind == "tool_result":
        content = [_render_block(part) for part in result_parts(data)]
        status = present(status="error" if data.get("is_error") else None)
        return {"toolResult": {"toolUseId": data.get("tool_use_id"), "content": content} | status}
    if kind in ("image", "document") and source.get("type") == "base64":
        media = {
            "format": as_text(source.get("media_type")).partition("/")[2],
            "source": {"bytes": source.get("data")},
        }
        return {"image": media} if kind == "image" else {"document": media | {"name": "document"}}
    if kind == "thinking":
        thought = {"text": data.get("thinking"), "signature": data.get("signature")}
        return {"reasoningContent": {"reasoningText": thought}}
    if kind == "redacted_thinking":
        return {"reasoningContent": {"redactedContent": data.get("data")}}
    return {"text": base.stand_in_text(data)}


def _render_tool(data: Json) -> Json:
    if "input_schema" not in data:
        return data
    spec = present(
        name=data.get("name"), description=data.get("description") or None, strict=data.get("strict")
    )
    return {"toolSpec": spec | {"inputSchema": {"json": data["input_schema"]}}}


def _render_list(blocks: list[Block], render: Callable[[Json], Json], is_native: bool) -> list[Json]:
    items = []
    for block in blocks:
        items.append(block.as_sent if is_native and block.native else render(block.data))
        if block.marker:
            items.append({"cachePoint": {"type": "default"} | present(ttl=block.marker.get("ttl"))})
    return items


def _translated_settings(settings: Json) -> Json:
    effort = settings.get("effort")
    model_fields = present(thinking=settings.get("thinking"), output_config=effort and {"effort": effort})
    schema = settings.get("schema")
    structure = schema and {"jsonSchema": {"schema": base.as_json_text(schema)}}
    return present(
        inferenceConfig=base.spell_settings(settings, _SETTINGS) or None,
        additionalModelRequestFields=model_fields or None,
        outputConfig=structure and {"textFormat": {"type": "json_schema", "structure": structure}},
    )


def _render(request: Request, style: base.Style) -> Json:
    is_native = request.dialect == NAME
    body = present(modelId=request.model or None)
    body |= request.extra if is_native else _translated_settings(request.settings)
    if request.tools:
        body["toolConfig"] = {"tools": _render_list(request.tools, _render_tool, False)}
        choice = as_object(request.settings.get("tool_choice"))
        if choice.get("type") in ("auto", "any", "tool"):
            body["toolConfig"]["toolChoice"] = {choice["type"]: present(name=choice.get("name"))}
    if request.system:
        body["system"] = _render_list(request.system, _render_block, is_native)
    body["messages"] = [
        {"role": message.role, "content": _render_list(message.blocks, _render_block, is_native)}
        for message in base.merged_turns(request.messages)
    ]
    return body


DIALECT = base.Dialect(
    NAME,
    "messages",
    _parse_head,
    lambda body: dig(body, "toolConfig", "tools"),
    lambda body: _parse_list(dig(body, "toolConfig", "tools"), "toolConfig.tools", _parse_tool),
    _parse_message,
    _render,
)
