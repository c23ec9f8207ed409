"""Find a piece's text again in its request, and compare two texts line by line."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

import orjson

from prefix_audit import dialects
from prefix_audit.cache.tree import HEAD, Node
from prefix_audit.captures.exchange import Exchange
from prefix_audit.fingerprints.pieces import tool_content
from prefix_audit.fingerprints.types import ANY_INDEX, Form
from prefix_audit.jsonio import Json, as_text, common_length, digest
from prefix_audit.prefix import sections
from prefix_audit.prefix.ir import SYSTEM_ROLES, Block, result_parts
from prefix_audit.privacy.masking import inert, mask_secrets

_MOST_LINES, _LONGEST_LINE = 12, 240


def _as_text(data: Json) -> str:
    kind = data.get("type")
    if kind == "tool_result":
        return "\n".join(map(_as_text, result_parts(data)))
    if kind in ("text", "thinking"):
        return as_text(data.get(kind))
    return (
        f"[{kind}]"
        if kind in ("image", "document")
        else orjson.dumps(data, option=orjson.OPT_INDENT_2).decode()
    )


class Texts:
    def __init__(self, exchange: Exchange) -> None:
        assert exchange.body is not None
        dialect = dialects.detect(exchange.body, exchange.url)
        self._request = dialect.parse(exchange.body)
        self._leading = len(dialect.history(exchange.body)) - len(self._request.messages)

    def block(self, node: Node) -> Block | None:
        request, index = self._request, node.message - self._leading
        if node.message == HEAD:
            blocks = request.tools if node.piece.form == Form.TOOL else request.system
        else:
            blocks = request.messages[index].blocks if 0 <= index < len(request.messages) else []
        if ANY_INDEX in node.piece.place:
            return next((tool for tool in blocks if tool_content(tool) == node.piece.content), None)
        return next((block for block in blocks if block.place == node.piece.place), None)

    def of(self, node: Node | None) -> str:
        if not node or not (block := self.block(node)):
            return ""
        if block.type != "text" or node.piece.role == "assistant":
            return _as_text(block.data)
        is_system = node.piece.role in SYSTEM_ROLES
        cut = (
            sections.cut_system(block.text)
            if node.message == HEAD
            else sections.cut_message(block.text, is_system=is_system)
        )
        return next((each.text for each in cut if digest(each.text.encode()) == node.piece.any_key_order), "")


class LineDiff(NamedTuple):
    first_line: int | None
    removed: int
    added: int
    # Captured text, with secrets masked. It is for `--reveal text` alone.
    shown: list[str]


def _show(sign: str, line: str, other: str, longest: int) -> str:
    start = max(0, common_length(line, other) - longest // 3) if len(line) > longest else 0
    cut = (
        ("…" if start else "") + line[start : start + longest] + ("…" if len(line) > start + longest else "")
    )
    return inert(f"{sign} {re.sub(' +$', lambda spaces: '·' * len(spaces[0]), cut)}")


def diff_lines(before: str, after: str, *, most: int = _MOST_LINES, longest: int = _LONGEST_LINE) -> LineDiff:
    old, new = (text.split("\n") if text else [] for text in (before, after))
    # Masked whole, since a secret can span lines.
    masked_old, masked_new = (mask_secrets(text).split("\n") for text in (before, after))
    edits = [edit for edit in SequenceMatcher(None, old, new).get_opcodes() if edit[0] != "equal"]
    shown: list[str] = []
    for _, old_start, old_end, new_start, new_end in edits[:most]:
        removed, added = masked_old[old_start:old_end], masked_new[new_start:new_end]
        for sign, lines, others in (("-", removed, added), ("+", added, removed)):
            shown += [
                _show(sign, line, "".join(others[at : at + 1]), longest)
                for at, line in enumerate(lines[: most // 2])
            ]
    counts = sum(edit[2] - edit[1] for edit in edits), sum(edit[4] - edit[3] for edit in edits)
    shown = shown[:most]
    hidden = sum(counts) - len(shown)
    return LineDiff(
        edits[0][3] + 1 if edits else None, *counts, shown + [f"  ({hidden} more)"] * bool(hidden)
    )
