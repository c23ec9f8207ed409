"""The one spelling of a tool that equal tools share."""

import re
from functools import lru_cache
from typing import Any

from prefix_audit.jsonio import Json, as_text, exact_json, parse_exactly
from prefix_audit.prefix.ir import Block, mcp_server

# Keywords whose empty value says nothing. `default: ""`, `enum: []` and the like do, and stay.
_MEANINGLESS_WHEN_EMPTY = ("description", "title", "$comment", "examples", "$defs", "definitions")
SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
SCHEMA_LITERALS = ("default", "const", "enum", "examples")
_TRAILING_SPACE = re.compile(r"(?<![ \t])[ \t]+$", re.MULTILINE)


@lru_cache(maxsize=64)
def tidy_lines(text: str) -> str:
    """Indentation stays, since it may be code."""
    return _TRAILING_SPACE.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).rstrip()


def tidy_description(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?<=\S)[ \t]+", " ", tidy_lines(text))).strip()


def sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value)}
    return [sorted_keys(item) for item in value] if isinstance(value, list) else value


def canonical_schema(schema: Any, *, is_strict: bool = False) -> Any:
    if isinstance(schema, list):
        return [canonical_schema(item, is_strict=is_strict) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result: Json = {}
    for key, value in sorted(schema.items()):
        if key in SCHEMA_MAPS and isinstance(value, dict):
            value = {name: canonical_schema(value[name], is_strict=is_strict) for name in sorted(value)}
        elif key in SCHEMA_LITERALS:
            value = sorted_keys(value)
        elif key == "required" and isinstance(value, list):
            value = sorted(value, key=str)
        elif key == "description" and isinstance(value, str):
            value = tidy_description(value)
        else:
            value = canonical_schema(value, is_strict=is_strict)
        # OpenAI's strict mode demands `required`, even when it is empty.
        may_go = key in _MEANINGLESS_WHEN_EMPTY or (key == "required" and not is_strict)
        if not (may_go and value in ("", [], {}, None)):
            result[key] = value
    return result


def canonical_tool(tool: Json) -> Json:
    result: Json = parse_exactly(_canonical_json(exact_json(tool)))
    return result


# Every request of a conversation has the same tools.
@lru_cache(maxsize=2048)
def _canonical_json(tool_json: bytes) -> bytes:
    tool = parse_exactly(tool_json)
    result: Json = sorted_keys({key: value for key, value in tool.items() if value is not None})
    if "input_schema" in result:
        result["input_schema"] = canonical_schema(tool["input_schema"], is_strict=bool(tool.get("strict")))
    if description := tidy_description(as_text(tool.get("description"))):
        result["description"] = description
    else:
        result.pop("description", None)
    return exact_json(result)


def tool_sort_key(tool: Block) -> tuple[bytes, bool, str, str, str, bytes]:
    """Group, source, server, name, version, then content, so that tools of one name never swap."""
    server = mcp_server(tool.name)
    version = "" if tool.type == "custom" else tool.type
    group = exact_json([tool.native, tool.data.get("namespace")])
    return group, server is not None, server or "", tool.name, version, _canonical_json(exact_json(tool.data))
