"""How the canonical segments of two requests differ, down to the schema field or the line."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from prefix_audit.accounts.layout import Layout
from prefix_audit.cache.prompt import Prompt
from prefix_audit.cache.tree import ROOT, Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import Json, present, pretty_json, sorted_json
from prefix_audit.prefix.canonical import SCHEMA_LITERALS, SCHEMA_MAPS, canonical_tool
from prefix_audit.prefix.ir import Block
from prefix_audit.prefix.segments import KINDS
from prefix_audit.privacy.names import Namer
from prefix_audit.results.texts import Texts, diff_lines
from prefix_audit.verdicts.types import Change

_PUBLIC_KEYS = frozenset(
    """$ref $schema additionalProperties allOf anyOf defer_loading description exclusiveMaximum
    exclusiveMinimum format input_examples input_schema items maxItems maxLength maximum minItems minLength
    minimum name not oneOf pattern required strict title type""".split()  # noqa: SIM905
).union(SCHEMA_MAPS, SCHEMA_LITERALS)


class SegmentChange(Struct):
    """The spec's diff record."""

    segment: str
    before_hmac: str | None
    after_hmac: str | None
    token_delta: int
    change_type: str
    metadata: dict[str, Any]


class Compared(Struct):
    prompt: Prompt
    layout: Layout
    # None for a redacted request.
    texts: Texts | None

    def nodes(self) -> list[Node]:
        return [*self.prompt.head.node.below(ROOT), *self.prompt.tail.below(ROOT)]

    def block(self, node: Node | None) -> Block | None:
        return self.texts.block(node) if self.texts and node else None

    def text(self, node: Node | None) -> str:
        return self.texts.of(node) if self.texts else ""

    def text_of(self, segment: str) -> str:
        nodes = [
            node for node in self.nodes() if node.piece.segment == segment and node.piece.form != Form.TOOL
        ]
        opening = [node for node in nodes if node.reply is ROOT] or nodes
        return "".join(self.text(node).rstrip("\n") + "\n" for node in opening)


class SegmentDiffer:
    def __init__(self, before: Compared, after: Compared, namer: Namer) -> None:
        self._before, self._after, self._namer = before, after, namer

    def _hmac(self, value: bytes | None) -> str | None:
        return self._namer.hmac(value) if value else None

    def _line_facts(self, before: str, after: str) -> Json:
        if not (self._before.texts and self._after.texts):
            return {}
        lines = diff_lines(before, after)
        facts = present(first_line=lines.first_line, lines_removed=lines.removed, lines_added=lines.added)
        return facts | ({"lines": lines.shown} if self._namer.reveal == "text" else {})

    def _field_path(self, keys: list[Any]) -> str:
        """Schema keywords are public; the names of properties are the user's."""
        parts = []
        for parent, key in zip([None, *keys], keys, strict=False):
            is_public = key in _PUBLIC_KEYS and parent not in SCHEMA_MAPS
            parts.append(
                f"[{key}]" if isinstance(key, int) else "." + (key if is_public else self._namer.name(key))
            )
        return "".join(parts).removeprefix(".")

    def _fields(self, before: Json, after: Json) -> list[Json]:
        from deepdiff import DeepDiff

        difference = DeepDiff(before, after, view="tree", threshold_to_diff_deeper=0)
        found = [
            (
                self._field_path(level.path(output_format="list")),
                kind.rpartition("_")[2].replace("changes", "changed"),
            )
            for kind, levels in difference.items()
            for level in levels
        ]
        return [{"path": path, "change": change} for path, change in sorted(set(found))]

    def _tool_change(self, was: Node | None, now: Node | None) -> SegmentChange:
        piece = next(node for node in (now, was) if node).piece
        blocks = self._before.block(was), self._after.block(now)
        tools = [canonical_tool(block.data) for block in blocks if block]
        metadata: Json = {
            "segment_id": piece.segment,
            "path": piece.place,
            "tool_name_hmac": self._namer.hidden(str(tools[-1].get("name"))) if tools else piece.tool,
            "schema_hmac": self._hmac(
                sorted_json(tools[-1].get("input_schema")) if tools else piece.identity
            ),
            **present(tool_name=None if piece.tool.startswith("hmac:") else piece.tool),
        }
        if len(tools) == 2:
            metadata["fields"] = self._fields(*tools)
            if self._namer.reveal == "text":
                metadata["lines"] = diff_lines(*(_spelled_out(tool) for tool in tools)).shown
        before, after = (self._hmac(node.piece.canonical if node else None) for node in (was, now))
        delta = (now.piece.tokens if now else 0) - (was.piece.tokens if was else 0)
        code = "tool_changed" if was and now else "tool_added" if now else "tool_removed"
        return SegmentChange(KINDS[piece.kind].type, before, after, delta, code, metadata)

    def tools(self) -> Iterator[SegmentChange]:
        old, new = (
            [node for node in side.nodes() if node.piece.form == Form.TOOL]
            for side in (self._before, self._after)
        )
        same = {node.piece.canonical for node in old} & {node.piece.canonical for node in new}
        gone = [node for node in old if node.piece.canonical not in same]
        for now in (node for node in new if node.piece.canonical not in same):
            was = next((node for node in gone if node.piece.tool == now.piece.tool), None)
            gone = [node for node in gone if node is not was]
            yield self._tool_change(was, now)
        yield from (self._tool_change(was, None) for was in gone)

    def text(self) -> Iterator[SegmentChange]:
        before, after = self._before.layout.opening_text, self._after.layout.opening_text
        for name, leaf in (before | after).items():
            was, now = before.get(name), after.get(name)
            if was and now and was.digest == now.digest:
                continue
            kind, delta = KINDS[leaf.kind], (now.tokens if now else 0) - (was.tokens if was else 0)
            metadata = {"segment_id": name} | self._line_facts(
                self._before.text_of(name), self._after.text_of(name)
            )
            yield SegmentChange(
                kind.type,
                self._hmac(was and was.digest),
                self._hmac(now and now.digest),
                delta,
                kind.cause,
                metadata,
            )

    def history(self, change: Change) -> SegmentChange:
        was, now = change.was, change.now
        before, after = (self._hmac(node.piece.canonical if node else None) for node in (was, now))
        delta = (now.piece.tokens if now else 0) - (was.piece.tokens if was else 0)
        metadata = {"segment_id": change.segment, "path": change.path} | self.lines_of(change)
        return SegmentChange("task_state", before, after, delta, change.code, metadata)

    def lines_of(self, change: Change) -> Json:
        return self._line_facts(self._before.text(change.was), self._after.text(change.now))


def _spelled_out(tool: Json) -> str:
    return pretty_json(tool).decode().replace("\\n", "\n")
