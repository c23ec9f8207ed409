"""What each whole request holds, part by part, in the order that its cache reads it."""

from functools import cache
from typing import NamedTuple

from prefix_audit.accounts.layout import Leaf
from prefix_audit.accounts.ledger import Inspection
from prefix_audit.cache.prompt import Head
from prefix_audit.cache.tree import ROOT
from prefix_audit.fingerprints.types import Piece
from prefix_audit.jsonio import Json
from prefix_audit.prefix.segments import HISTORY, KINDS, LIVE, OVERHEAD, REMINDERS, bucket_of, segment_id
from prefix_audit.reports.html.numbering import Numbering

# Every request has these, each in a size of its own.
_VARYING = (OVERHEAD, HISTORY, LIVE)


class Prefix(NamedTuple):
    # Pairs of a part's number and its tokens.
    parts: tuple[tuple[int, int], ...]
    tools: int
    # What turns the sizes in a list of tools into this request's.
    scale: float


def part_title(kind: str, label: str) -> str:
    return f"{KINDS[kind].title} {label}".strip()


class Prefixes:
    def __init__(self) -> None:
        self._parts: Numbering[tuple[str, str]] = Numbering(
            {(kind, ""): at for at, kind in enumerate(_VARYING)}
        )
        self._tools: Numbering[tuple[tuple[int, str, int], ...]] = Numbering()
        self._prefixes: Numbering[Prefix] = Numbering()
        self._numbered, self._tool_list = cache(self._number), cache(self._number_tools)

    def number(self, inspection: Inspection) -> int:
        prompt = inspection.prompt
        return self._numbered(prompt.head, inspection.accounts.fixed, prompt.scale.fixed)

    def _number_tools(self, tools: frozenset[Piece]) -> int:
        by_size = sorted(tools, key=lambda tool: (-tool.tokens, tool.tool))
        return self._tools[
            tuple((self._parts[each.kind, each.label], each.tool, each.tokens) for each in by_size)
        ]

    def _number(self, head: Head, leaves: tuple[Leaf, ...], scale: float) -> int:
        is_tools_first = head.node is ROOT or head.node.ancestor(1).piece in head.tools[:1]
        pieces = (*head.tools, *head.system) if is_tools_first else (*head.system, *head.tools)
        places = {key: at for at, key in enumerate(dict.fromkeys((each.kind, each.label) for each in pieces))}
        ordered = sorted(
            leaves, key=lambda leaf: places.get(leaf[:2], len(places) + (leaf.kind == REMINDERS))
        )
        parts = tuple((self._parts[leaf[:2]], leaf.tokens) for leaf in ordered if leaf.tokens)
        return self._prefixes[Prefix(parts, self._tool_list(head.tools.members), scale)]

    def tables(self) -> Json:
        parts = [
            {"id": segment_id(kind, label), "title": part_title(kind, label), "bucket": bucket_of(kind)}
            for kind, label in self._parts
        ]
        return {"parts": parts, "tools": list(self._tools), "prefixes": list(self._prefixes)}
