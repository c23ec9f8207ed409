"""What OpenAI's Chat Completions and Responses have in common."""

from typing import Any

from prefix_audit.dialects import base
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without
from prefix_audit.prefix.ir import Block, Request, Slot, result_parts, with_slots

_MARKER_FIELDS = ("prompt_cache_breakpoint", "cache_control")
OPENAI_MARKER = {"mode": "explicit"}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def _source(url: str) -> Json:
    header, _, data = url.partition(";base64,")
    if url.startswith("data:") and data:
        return {"type": "base64", "media_type": header.removeprefix("data:"), "data": data}
    return {"type": "url", "url": url}


def source_url(data: Json) -> str:
    """The URL of an image or document block; empty when only its own provider can fetch it."""
    source = as_object(data.get("source"))
    if source.get("type") == "base64":
        return f"data:{source.get('media_type')};base64,{source.get('data')}"
    return as_text(source.get("url"))


def marker_of(raw: Json) -> Json | None:
    """Gateways such as OpenRouter take Anthropic's marker in these APIs too."""
    if raw.get("prompt_cache_breakpoint"):
        return OPENAI_MARKER
    return as_object(raw.get("cache_control")) or None


def unmarked(raw: Json) -> Json:
    return without(raw, *_MARKER_FIELDS)


def marked(raw: Json, block: Block, *, is_content: bool = True) -> Json:
    """OpenAI's marker stands on content only; Anthropic's on a tool or a call too."""
    if block.marker == OPENAI_MARKER:
        return raw | {"prompt_cache_breakpoint": dict(OPENAI_MARKER)} if is_content else raw
    return raw | present(cache_control=block.marker)


def parse_part(raw: Json, place: str) -> Block:
    native, kind = unmarked(raw), raw.get("type")
    data = native
    if kind in ("text", "input_text", "output_text"):
        data = {"type": "text", "text": as_text(raw.get("text"))}
    elif kind in ("image_url", "input_image"):
        if url := as_text(dig(raw, "image_url", "url") or raw.get("image_url")):
            data = {"type": "image", "source": _source(url)}
    elif kind in ("file", "input_file") and (
        url := as_text(dig(raw, "file", "file_data") or raw.get("file_data"))
    ):
        data = {"type": "document", "source": _source(url)}
    return Block(data, place, marker_of(raw), None if kind == "text" else native)


def parse_result(call_id: Any, content: Any, place: str) -> Block:
    parts = base.parse_content(content, place, parse_part)
    value = content if isinstance(content, str) else [part.data for part in parts]
    marker = parts[-1].marker if parts else None
    return Block({"type": "tool_result", "tool_use_id": call_id, "content": value}, place, marker)


def result_blocks(block: Block) -> list[Block]:
    blocks = [Block(unmarked(part)) for part in result_parts(block.data)]
    if blocks:
        blocks[-1].marker = block.marker
    return blocks


def parse_call(raw: Json, place: str, *, is_nested: bool) -> Block:
    """Chat nests a call's name and arguments under `function`; Responses does not."""
    function = as_object(raw.get("function")) if is_nested else unmarked(raw)
    arguments, id_field = function.get("arguments"), "id" if is_nested else "call_id"
    call = {"id": raw.get(id_field), "name": function.get("name"), "input": base.parse_arguments(arguments)}
    spelling = Slot.INPUT if isinstance(arguments, dict) else Slot.INPUT_AS_TEXT
    native = with_slots(function, name=Slot.NAME, arguments=spelling)
    if is_nested:
        native = unmarked(raw) | present(function=native or None)
    return Block(
        {"type": "tool_use"} | call, place, marker_of(raw), with_slots(native, **{id_field: Slot.ID})
    )


def render_call(block: Block) -> Json:
    return {"name": block.name, "arguments": Slot.INPUT_AS_TEXT.value_in(block.data)}


def parse_tool(raw: Json, place: str) -> Block:
    data = unmarked(raw)
    if raw.get("type") == "function":
        function = as_object(raw.get("function")) or without(data, "type")
        data = {"input_schema" if key == "parameters" else key: value for key, value in function.items()}
        data.setdefault("input_schema", {"type": "object", "properties": {}})
    return Block(data, place, marker_of(raw))


def parse_tools(tools: Any, place: str = "") -> list[Block]:
    return [parse_tool(raw, f"{place}tools[{at}]") for at, raw in enumerate(base.objects(tools, "tools"))]


def render_function(tool: Block) -> Json:
    data = tool.data
    return present(
        name=tool.name,
        description=data.get("description"),
        parameters=data.get("input_schema"),
        strict=data.get("strict"),
    )


def parse_choice(body: Json) -> Json | None:
    choice = body.get("tool_choice")
    result: Json = {}
    if isinstance(choice, str):
        result = {"type": _CHOICES.get(choice, choice)}
    elif isinstance(choice, dict):
        name = dig(choice, "function", "name") or choice.get("name")
        result = (
            {"type": "tool", "name": name}
            if name and choice.get("type", "function") == "function"
            else choice
        )
    if body.get("parallel_tool_calls") is False:
        result = {"type": "auto"} | result | {"disable_parallel_tool_use": True}
    return result or None


def other_fields(body: Json, *parsed: str) -> Json:
    """The fields of a body that the IR does not hold elsewhere."""
    serial = ("parallel_tool_calls",) if body.get("parallel_tool_calls") is False else ()
    return without(body, "model", "tools", "tool_choice", "cache_control", *serial, *parsed)


def render_choice(request: Request, *, is_native: bool, is_nested: bool) -> Json:
    choice = as_object(request.settings.get("tool_choice"))
    spelled: Any = next((name for name, kind in _CHOICES.items() if kind == choice.get("type")), None)
    if choice.get("type") == "tool":
        name = {"name": choice.get("name")}
        spelled = {"type": "function"} | ({"function": name} if is_nested else name)
    elif is_native and not spelled:
        # Such as `allowed_tools`, which the other dialects cannot say.
        spelled = without(choice, "disable_parallel_tool_use") or None
    is_serial = choice.get("disable_parallel_tool_use")
    return present(tool_choice=spelled, parallel_tool_calls=False if is_serial else None)


def request_marker(body: Json) -> Json | None:
    return as_object(body.get("cache_control")) or None
