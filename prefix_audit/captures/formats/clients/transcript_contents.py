"""Name and size what a transcript's text and attachment rows put into the context."""

import re
from collections.abc import Iterator
from typing import Any

from prefix_audit.captures.evidence import Content, ContentKind
from prefix_audit.captures.formats.clients.sizes import IMAGE_SIZE, text_size, value_size
from prefix_audit.captures.formats.clients.transcript_rows import Block, Row, inner_blocks
from prefix_audit.jsonio import Json, as_object, as_text, dig
from prefix_audit.prefix.ir import mcp_server

# A tool that ToolSearch loads is only named in the transcript. This is a typical definition.
_DEFINITION_SIZE = 1500
# Attachments that list texts: the field that has the list, the field that names each, and their kind.
_NAMED_TEXTS = {
    "instructions": ("files", "path", ContentKind.INSTRUCTION_FILE),
    "relevant_memories": ("memories", "path", ContentKind.INSTRUCTION_FILE),
    "invoked_skills": ("skills", "name", ContentKind.SKILL),
}
_ATTACHMENT_KINDS = {
    "environment": ContentKind.STARTUP,
    "model": ContentKind.STARTUP,
    "session_context": ContentKind.STARTUP,
    "agent_listing_delta": ContentKind.STARTUP,
    "queued_command": ContentKind.PROMPT,
}
# Where clients that do not log an attachment's rendered text keep what they send.
_TEXT_FIELDS = ("content", "text", "prompt", "snippet", "addedLines")
_LISTED_SKILL = re.compile(r"^- (\S+?)(?:: |$).*(?:\n(?!- ).*)*", re.MULTILINE)
_NOT_IN_TOOL_NAMES = re.compile(r"[^\w-]", re.ASCII)


def blocks_size(blocks: list[Block]) -> int:
    return sum(
        IMAGE_SIZE
        if block.type in ("image", "document")
        else text_size(block.text) + _content_size(block, inner_blocks(block))
        for block in blocks
    )


def _content_size(block: Block, inner: list[Block]) -> int:
    """Text is measured as the file holds it, less its quotes. An escape counts double, much as in tokens."""
    return blocks_size(inner) if inner else max(len(block.content) - 2, 0)


def result_contents(block: Block, tool: str, line: int) -> list[Content]:
    inner = inner_blocks(block)
    contents = [Content(ContentKind.TOOL_RESULT, tool, _content_size(block, inner), line)]
    for each in inner:
        if each.tool_name:
            server = mcp_server(each.tool_name)
            kind = ContentKind.MCP_SERVER if server else ContentKind.TOOL_DEFINITION
            contents.append(Content(kind, server or each.tool_name, _DEFINITION_SIZE, line))
    return contents


def reply_content(block: Block, line: int) -> Content:
    if block.name:
        return Content(ContentKind.TOOL_CALL, block.name, len(block.name) + value_size(block.input), line)
    if block.type.endswith("thinking"):
        # The text is a summary, or omitted. The signature is the whole of it, encrypted, in base64.
        size = max(text_size(block.thinking), len(block.signature or "") * 3 // 4)
        return Content(ContentKind.THINKING, "", size, line)
    return Content(ContentKind.REPLY, "", text_size(block.text) or blocks_size([block]), line)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _named_parts(attachment: Json) -> Iterator[tuple[ContentKind, Any, Any]]:
    """The kind, name and text of each thing in an attachment that has a name of its own."""
    kind = as_text(attachment.get("type"))
    if kind in _NAMED_TEXTS:
        listed, name, content_kind = _NAMED_TEXTS[kind]
        for each in map(as_object, _items(attachment.get(listed))):
            yield content_kind, each.get(name), each.get("content")
    elif kind == "nested_memory":
        yield ContentKind.INSTRUCTION_FILE, attachment.get("path"), dig(attachment, "content", "content")
    elif kind == "file":
        # The client presents a mentioned or restored file as a call of Read.
        yield ContentKind.TOOL_RESULT, "Read", dig(attachment, "content", "file", "content")
    elif kind == "skill_listing":
        for skill in _LISTED_SKILL.finditer(as_text(attachment.get("content"))):
            yield ContentKind.SKILL_LISTING, skill[1], skill[0]
    elif kind == "mcp_instructions_delta":
        names, texts = _items(attachment.get("addedNames")), _items(attachment.get("addedBlocks"))
        for name, text in zip(names, texts, strict=False):
            yield ContentKind.MCP_SERVER, _NOT_IN_TOOL_NAMES.sub("_", as_text(name)), text
    elif kind == "deferred_tools_delta":
        for name in map(as_text, _items(attachment.get("addedNames"))):
            server = name.split("__")[1] if name.startswith("mcp__") else ""
            yield ContentKind.MCP_SERVER if server else ContentKind.STARTUP, server, name + "\n"


def attachment_contents(row: Row, line: int) -> list[Content]:
    attachment = row.attachment or {}
    sizes: dict[tuple[ContentKind, str], int] = {}
    for kind, name, text in _named_parts(attachment):
        sizes[kind, as_text(name)] = sizes.get((kind, as_text(name)), 0) + value_size(text)
    rest = _ATTACHMENT_KINDS.get(as_text(attachment.get("type")), ContentKind.REMINDER), ""
    if row.rendered:
        sizes[rest] = blocks_size(row.rendered) - sum(sizes.values())
    elif not sizes:
        sizes[rest] = sum(value_size(attachment.get(name)) for name in _TEXT_FIELDS)
    return [Content(kind, name, size, line) for (kind, name), size in sizes.items() if size > 0]
