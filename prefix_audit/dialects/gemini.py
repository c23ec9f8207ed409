"""Gemini's generateContent, as the Gemini API and Vertex take it. It is read and never written."""

import re
from typing import Any, NoReturn

from prefix_audit.dialects import base
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without
from prefix_audit.prefix.canonical import SCHEMA_LITERALS, SCHEMA_MAPS
from prefix_audit.prefix.ir import Block, Message, Request, Slot, text_block, with_slots

NAME = "gemini"
_SETTINGS = {
    "maxOutputTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop_sequences",
}
_ROLES = {"model": "assistant", "function": "user", "tool": "user", "": "user"}
_SNAKE_CASE = re.compile(r"_([a-z])")


def is_request_body(body: Json) -> bool:
    return any(dig(content, "parts") for content in _as_list(body.get("contents")))


def _as_list(value: Any) -> list[Any]:
    """The API takes one object wherever it takes a list of them."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _fields(value: Any) -> Json:
    """The API takes each of its own fields in snake_case too."""
    return {
        _SNAKE_CASE.sub(lambda found: found[1].upper(), key) if "_" in key else key: item
        for key, item in as_object(value).items()
        if item is not None
    }


def _json_schema(schema: Any) -> Any:
    """Gemini's own schemas write types in capitals."""
    if not isinstance(schema, dict):
        return [_json_schema(each) for each in schema] if isinstance(schema, list) else schema
    result = dict(schema)
    for key, value in schema.items():
        if key in SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: _json_schema(each) for name, each in value.items()}
        elif key not in SCHEMA_LITERALS:
            result[key] = value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
    return result


def _parse_part(raw: Json, place: str) -> Block:
    part = _fields(raw)
    if "text" in part and not part.get("thought"):
        return text_block(as_text(part["text"]), place)
    if "text" in part:
        return Block({"type": "reasoning", "text": part["text"]}, place)
    if call := _fields(part.get("functionCall")):
        data = {
            "type": "tool_use",
            "id": call.get("id"),
            "name": call.get("name"),
            "input": call.get("args", {}),
        }
        native = part | {"functionCall": with_slots(call, id=Slot.ID, name=Slot.NAME, args=Slot.INPUT)}
        return Block(data, place, native=native)
    if result := _fields(part.get("functionResponse")):
        media = base.parse_content(result.get("parts"), "", _parse_part)
        content = [each.data for each in (text_block(base.as_json_text(result.get("response"))), *media)]
        data = {"type": "tool_result", "tool_use_id": result.get("id"), "content": content}
        return Block(data, place, native=part)
    file = _fields(part.get("inlineData") or part.get("fileData"))
    media_type = as_text(file.get("mimeType"))
    if media_type.startswith("image/") or media_type == "application/pdf":
        source = {"type": "url", "url": file.get("fileUri")}
        if "data" in file:
            source = {"type": "base64", "media_type": media_type, "data": file["data"]}
        return Block(
            {"type": "image" if media_type.startswith("image/") else "document", "source": source}, place
        )
    # Sound and video are marked as encoded, so that they are not counted as text.
    return Block({"type": "gemini_part"} | ({"source": file | {"type": "base64"}} if file else part), place)


def _parse_choice(config: Json) -> Json | None:
    mode, names = as_text(config.get("mode")).lower(), _as_list(config.get("allowedFunctionNames"))
    if mode == "any" and len(names) == 1:
        return {"type": "tool", "name": names[0]}
    return {"type": mode} if mode in ("auto", "any", "none") else None


def _parse_head(body: Json) -> tuple[Request, int]:
    fields = _fields(body)
    config, instruction = _fields(fields.get("generationConfig")), fields.get("systemInstruction")
    key = "systemInstruction" if "systemInstruction" in body else "system_instruction"
    if isinstance(instruction, dict):
        key, instruction = f"{key}.parts", instruction.get("parts")
    system = base.parse_content(instruction, key, _parse_part)
    settings = base.take_settings(config, _SETTINGS) | present(
        tool_choice=_parse_choice(_fields(_fields(fields.get("toolConfig")).get("functionCallingConfig"))),
        schema=config.get("responseJsonSchema") or _json_schema(config.get("responseSchema")),
    )
    extra = without(fields, "model", "systemInstruction", "tools", "toolConfig", "contents")
    return Request(
        NAME, as_text(body.get("model")).removeprefix("models/"), system, [], [], settings, extra
    ), 0


def _parse_function(raw: Json) -> Json:
    fields = _fields(raw)
    schema = fields.get("parametersJsonSchema") or _json_schema(fields.get("parameters"))
    own = present(name=fields.get("name"), description=fields.get("description"))
    return own | {"input_schema": schema or {"type": "object", "properties": {}}}


def _parse_tools(body: Json) -> list[Block]:
    tools = []
    for index, group in enumerate(base.objects(_as_list(body.get("tools")), "tools")):
        for key, value in group.items():
            place = f"tools[{index}]"
            if key in ("functionDeclarations", "function_declarations"):
                functions = enumerate(base.objects(_as_list(value), "tools"))
                tools += [Block(_parse_function(raw), f"{place}.{key}[{at}]") for at, raw in functions]
            elif value is not None:
                # One of Google's own, such as googleSearch.
                tools.append(Block({"type": key, "settings": value}, place))
    return tools


def _parse_message(raw: Json) -> Message:
    # `Dialect.history` wraps a lone content object, as it does a bare prompt.
    raw = raw if "parts" in raw else as_object(raw.get("content"))
    role = as_text(raw.get("role"))
    return Message(_ROLES.get(role, role), base.parse_content(raw.get("parts"), ".parts", _parse_part))


def _render(request: Request, style: base.Style) -> NoReturn:
    raise AuditError(
        "Gemini's native requests can be read, and not written", "use its Chat Completions endpoint"
    )


DIALECT = base.Dialect(
    NAME, "contents", _parse_head, lambda body: body.get("tools"), _parse_tools, _parse_message, _render
)
