"""List what differs between two prompts, in the backend's own prefix order."""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import compress, count, islice, zip_longest
from typing import NamedTuple

from prefix_audit.cache.prompt import Head, Keys, Prompt
from prefix_audit.cache.tree import HEAD, ROOT, Node, fork
from prefix_audit.fingerprints.types import Form, Piece
from prefix_audit.jsonio import common_length
from prefix_audit.prefix.ir import SYSTEM_ROLES
from prefix_audit.prefix.segments import ATTRIBUTION, HISTORY, KINDS, MCP
from prefix_audit.verdicts.types import Change

# How far past the first change in a history further ones are looked for.
_HISTORY_WINDOW = 48
# A shuffle moves every tool, and is one cause.
_MOST_MOVED_TOOLS = 8


def path_of(node: Node, head: Head, history_key: str) -> str:
    if node.message != HEAD:
        return f"{history_key}[{node.message}]{node.piece.place}"
    return history_key if node.piece.role in SYSTEM_ROLES else node.piece.place_among(head.sent_tools)


def noise_between(before: Piece, after: Piece) -> str | None:
    """The reason for two pieces that stabilize alike; None if their content is the same."""
    if before.content == after.content:
        return None
    if before.kind == ATTRIBUTION:
        return "dynamic_attribution_block"
    if before.any_key_order == after.any_key_order:
        return "key_order_changed"
    if before.any_spacing == after.any_spacing:
        return "whitespace_changed"
    if before.form == Form.TOOL:
        return "key_order_changed"
    return KINDS[MCP].cause if before.kind == MCP else "dynamic_system_value"


def _reordered(before: Piece, after: Piece) -> str | None:
    is_reordered = before.any_line_order and before.any_line_order == after.any_line_order
    return "line_order_changed" if is_reordered else None


class _Nodes(NamedTuple):
    """Pieces to compare. Only those that differ need their nodes."""

    pieces: list[Piece]
    node: Callable[[int], Node]

    @classmethod
    def of(cls, nodes: list[Node]) -> "_Nodes":
        return cls([node.piece for node in nodes], nodes.__getitem__)

    def between(self, start: int, end: int) -> list[Node]:
        return list(map(self.node, range(start, min(end, len(self.pieces)))))


class _Tools:
    """A head's tools after the first few. Of thousands, only those that changed get a node."""

    def __init__(self, head: Head, skipped: int) -> None:
        self.head, self.pieces, self._skipped = head, head.tools[skipped:], skipped
        self.names = [piece.tool for piece in self.pieces]
        self.index_of = dict(zip(self.names, count()))

    def node(self, index: int) -> Node:
        return self.head.tool_node(self._skipped + index)

    def named(self, name: str) -> Node | None:
        return self.node(self.index_of[name]) if name in self.index_of else None

    def other_than(self, other: "_Tools") -> list[tuple[int, Piece]]:
        own = set(self.pieces).difference(other.pieces)
        return [(index, piece) for index, piece in enumerate(self.pieces) if piece in own] if own else []


def _moved(old: _Tools, new: _Tools) -> Iterator[tuple[int, str]]:
    """The tools of both that now stand in another order. One more of a name that was there is an addition."""
    before = filter(new.index_of.__contains__, old.names)
    after = (index for index, name in enumerate(new.names) if name in old.index_of)
    for name, index in zip_longest(before, after):
        if index is not None and name != new.names[index]:
            yield index, "tool_added" if name is None else "tool_order_changed"


def _tool_edit(was: Piece, now: Piece) -> str:
    is_noise = was.canonical == now.canonical or was.any_spacing == now.any_spacing
    return (noise_between(was, now) if is_noise else None) or _reordered(was, now) or "tool_changed"


class _Comparison:
    def __init__(self, before: Prompt, after: Prompt, history_key: str) -> None:
        self._before, self._after, self._history_key = before, after, history_key

    def _change(
        self, code: str, shown: Node, shared: Node, was: Node | None, now: Node | None, of: Head | None = None
    ) -> Change:
        """`shared` is the earlier prompt's last node before the change. A tool is one `of` either head."""
        before, piece = self._before, shown.piece
        if shared is ROOT and shown.message != HEAD:
            shared = before.head.node
        position, offset = (0, 0) if shared is ROOT else (before.position(shared), before.size(shared))
        is_in_dialogue = piece.kind == HISTORY or shared.dialogue > 0
        path = path_of(shown, of or self._after.head, self._history_key)
        return Change(code, path, piece.segment, position, offset, is_in_dialogue, was, now)

    def keys(self, before: Keys, after: Keys, shared: Node) -> Iterator[Change]:
        position, offset = (
            (0, 0) if shared is ROOT else (self._before.position(shared), self._before.size(shared))
        )
        earlier = dict(before)
        for path, value in after:
            if earlier.get(path, value) != value:
                yield Change(
                    "model_changed" if path == "model" else "parameter_changed", path, None, position, offset
                )

    def tools(self) -> Iterator[Change]:
        before, after = self._before.head, self._after.head
        if before.tools == after.tools:
            return
        if (moved := after.moved_tools(before)) is not None:
            yield from self._shuffled(list(islice(compress(count(), moved), _MOST_MOVED_TOOLS)))
            return
        same = common_length(*([piece.wire for piece in head.tools] for head in (before, after)))
        old, new = _Tools(before, same), _Tools(after, same)
        shared = old.node(-1) if before.tools or not after.before_tools else before.node
        removed = [(index, piece) for index, piece in old.other_than(new) if piece.tool not in new.index_of]
        renamed = {piece.identity: index for index, piece in removed}
        # Each change with the place where it first shows, and the tool to name.
        found = [(index, 0, "tool_removed", old, index) for index, _ in removed]
        found += [(at, 2, code, new, at) for at, code in islice(_moved(old, new), _MOST_MOVED_TOOLS)]
        unknown = new.other_than(old)
        wires = {piece.wire for piece in old.pieces} if unknown else set()
        for index, piece in unknown:
            if piece.tool in old.index_of:
                if piece.wire not in wires:
                    found.append(
                        (index, 3, _tool_edit(old.pieces[old.index_of[piece.tool]], piece), new, index)
                    )
            elif piece.identity in renamed:
                found.append((index, 1, "tool_removed", old, renamed[piece.identity]))
            else:
                found.append((index, 1, "tool_added", new, index))
        if not found and old.pieces:
            # Only tools that share a name are left to have moved or gone.
            found = [
                (0, 0, "tool_order_changed" if len(new.names) == len(old.names) else "tool_removed", old, 0)
            ]
        for _, _, code, side, index in sorted(found, key=lambda each: each[:2]):
            name = side.names[index]
            yield self._change(code, side.node(index), shared, old.named(name), new.named(name), side.head)

    def _shuffled(self, moved: list[int]) -> Iterator[Change]:
        before, after = self._before.head, self._after.head
        tools = {after.tools[index] for index in moved}
        places = {before.tools[at]: at for at in compress(count(), map(tools.__contains__, before.tools))}
        for index in moved:
            was, now = before.tool_node(places[after.tools[index]]), after.tool_node(index)
            yield self._change("tool_order_changed", now, before.tool_node(moved[0] - 1), was, now)

    def text(self, old: _Nodes, new: _Nodes, start: Node, *, is_open_ended: bool) -> Iterator[Change]:
        old_ids, new_ids = ([piece.canonical for piece in nodes.pieces] for nodes in (old, new))
        edits = SequenceMatcher(None, old_ids, new_ids, autojunk=False).get_opcodes()
        if is_open_ended and len(edits) > 1 and edits[-1][0] == "insert":
            edits.pop()
        for tag, old_start, old_end, new_start, new_end in edits:
            if tag != "equal":
                removed, added = old.between(old_start, old_end), new.between(new_start, new_end)
                if not removed and is_open_ended and added[0].piece.kind == HISTORY:
                    # Turns that come before a reminder mean that the reminder has moved.
                    removed = [
                        each for each in old.between(old_start, old_start + 1) if each.piece.kind != HISTORY
                    ]
                yield self._edit(removed, added, old.node(old_start - 1) if old_start else start)
                continue
            for was_at, now_at in zip(range(old_start, old_end), range(new_start, new_end), strict=True):
                before, after = old.pieces[was_at], new.pieces[now_at]
                code = before is not after and noise_between(before, after)
                # A section that gains or loses a neighbour also gains or loses the blank line between them.
                if code and not (code == "whitespace_changed" and before.closes_block != after.closes_block):
                    was, now = old.node(was_at), new.node(now_at)
                    yield self._change(code, now, was.parent, was, now)

    def _edit(self, removed: Sequence[Node], added: Sequence[Node], shared: Node) -> Change:
        """Blame what one side has and the other lacks; if both have it, the newer copy."""
        was, now = (nodes[0] if nodes else None for nodes in (removed, added))
        if was and (
            was.piece.form == Form.THINKING or all(each.piece.segment != was.piece.segment for each in added)
        ):
            is_displaced = now and was.piece.kind == HISTORY and was.piece.form != Form.THINKING
            blamed = now if now and is_displaced else was
        else:
            # A message that now ends sooner lost a block; the next message is innocent.
            is_cut_short = was and now and now.piece.opens_message and not was.piece.opens_message
            blamed = removed[0] if is_cut_short or not now else now
        piece = blamed.piece
        if any(node and node.piece.form == Form.UNSEEN and not node.piece.place for node in (was, now)):
            code = "unknown"
        elif blamed is was and piece.form == Form.THINKING and not (now and now.piece.form == Form.THINKING):
            code = "thinking_dropped"
        elif blamed.message == HEAD and piece.role in SYSTEM_ROLES:
            code = "system_message_hoisted"
        elif piece.form in (Form.COMPACTION, Form.SUMMARY) or (now and now.piece.form == Form.COMPACTION):
            code = "compaction"
        elif was and now and (reordered := _reordered(was.piece, now.piece)):
            code = reordered
        elif piece.form == Form.LOADED_TOOL and was and now and was.piece.tool == now.piece.tool:
            code = "tool_changed"
        else:
            code = KINDS[piece.kind].cause
        was, now = (
            next((each for each in nodes if each.piece.segment == piece.segment), None)
            for nodes in (removed, added)
        )
        return self._change(code, blamed, shared, was, now)

    def head(self) -> Iterator[Change]:
        was, now = self._before.head.text_nodes(), self._after.head.text_nodes()
        found = list(self.tools())
        if [node.piece.wire for node in was] != [node.piece.wire for node in now]:
            start = was[0].parent if was else ROOT if now[0].parent is ROOT else self._before.head.node
            # Equal text, cut into other blocks.
            found += list(self.text(_Nodes.of(was), _Nodes.of(now), start, is_open_ended=False)) or [
                self._change("system_changed", (now or was)[0], start, None, None)
            ]
        return iter(sorted(found, key=lambda change: change.position))

    def history(self) -> Iterator[Change]:
        before, after = self._before.tail, self._after.tail
        shared = fork(after, before)[0]
        if shared is before:
            return
        runs = (tail.ancestor(shared.depth + _HISTORY_WINDOW).run_below(shared) for tail in (before, after))
        old, new = (_Nodes(run.pieces, run.node) for run in runs)
        changes = list(self.text(old, new, shared, is_open_ended=True))
        # Only _HISTORY_WINDOW pieces were compared, so the last difference may be where we stopped reading.
        # If none is found, the text is equal and its role or its blocks are not.
        is_cut = before.depth > shared.depth + _HISTORY_WINDOW
        yield from (
            (changes[:-1] if is_cut else changes)
            or changes
            or [self._change("history_changed", (new if new.pieces else old).node(0), shared, None, None)]
        )


def key_changes(before: Prompt, after: Prompt) -> tuple[Change, ...]:
    """The model and the parameters that choose a cache, which a log shows even without the prompt."""
    if before.partition == after.partition:
        return ()
    return tuple(_Comparison(before, after, "").keys(before.partition_keys, after.partition_keys, ROOT))


def changes_between(before: Prompt, after: Prompt, history_key: str) -> tuple[Change, ...]:
    comparison = _Comparison(before, after, history_key)
    changes = list(key_changes(before, after))
    if before.head.node.digest != after.head.node.digest:
        changes += comparison.head()
    if before.message_keys != after.message_keys:
        changes += comparison.keys(before.message_keys, after.message_keys, before.head.node)
    changes += comparison.history()
    return tuple(changes)
