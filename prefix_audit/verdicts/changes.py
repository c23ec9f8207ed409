"""List what differs between two prompts, in the backend's own prefix order."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from prefix_audit.cache.prompt import Keys, Prompt
from prefix_audit.cache.tree import HEAD, ROOT, Node, fork
from prefix_audit.fingerprints.types import Form, Piece
from prefix_audit.prefix.ir import SYSTEM_ROLES
from prefix_audit.prefix.segments import ATTRIBUTION, HISTORY, KINDS, MCP
from prefix_audit.verdicts.types import Change

# How far past the first change in a history further ones are looked for.
_HISTORY_WINDOW = 48


def path_of(node: Node, history_key: str) -> str:
    if node.message != HEAD:
        return f"{history_key}[{node.message}]{node.piece.place}"
    return history_key if node.piece.role in SYSTEM_ROLES else node.piece.place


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


class _Comparison:
    def __init__(self, before: Prompt, after: Prompt, history_key: str) -> None:
        self._before, self._after, self._history_key = before, after, history_key

    def _change(self, code: str, shown: Node, shared: Node, was: Node | None, now: Node | None) -> Change:
        """`shared` is the earlier prompt's last node before the change."""
        before, piece = self._before, shown.piece
        if shared is ROOT and shown.message != HEAD:
            shared = before.head.node
        position, offset = (0, 0) if shared is ROOT else (before.position(shared), before.size(shared))
        is_in_dialogue = piece.kind == HISTORY or shared.dialogue > 0
        return Change(
            code, path_of(shown, self._history_key), piece.segment, position, offset, is_in_dialogue, was, now
        )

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

    def tools(self, old: list[Node], new: list[Node], start: Node) -> Iterator[Change]:
        first = next(
            (
                at
                for at, (was, now) in enumerate(zip(old, new, strict=False))
                if was.piece.wire != now.piece.wire
            ),
            min(len(old), len(new)),
        )
        shared = old[first - 1] if first else start
        old, new = old[first:], new[first:]
        old_by_name, new_by_name = ({node.piece.tool: node for node in nodes} for nodes in (old, new))
        removed = [node for node in old if node.piece.tool not in new_by_name]
        renamed = {node.piece.identity: node for node in removed}
        # Each change with the place where it first shows.
        found = [(old.index(node), 0, "tool_removed", node) for node in removed]
        kept_order = [node.piece.tool for node in old if node.piece.tool in new_by_name]
        kept = 0
        for index, node in enumerate(new):
            if not (was := old_by_name.get(node.piece.tool)):
                twin = renamed.get(node.piece.identity)
                found.append((index, 1, "tool_removed" if twin else "tool_added", twin or node))
                continue
            if kept_order[kept : kept + 1] != [node.piece.tool]:
                found.append(
                    (index, 2, "tool_order_changed" if kept < len(kept_order) else "tool_added", node)
                )
            kept += 1
            if all(each.piece.wire != node.piece.wire for each in old if each.piece.tool == node.piece.tool):
                is_noise = (
                    was.piece.canonical == node.piece.canonical
                    or was.piece.any_spacing == node.piece.any_spacing
                )
                code = noise_between(was.piece, node.piece) if is_noise else None
                found.append((index, 3, code or _reordered(was.piece, node.piece) or "tool_changed", node))
        if not found and old:
            # Only tools that share a name are left to have moved or gone.
            found = [(0, 0, "tool_order_changed" if len(new) == len(old) else "tool_removed", old[0])]
        for _, _, code, node in sorted(found, key=lambda each: each[:2]):
            name = node.piece.tool
            yield self._change(code, node, shared, old_by_name.get(name), new_by_name.get(name))

    def text(
        self, old: Sequence[Node], new: Sequence[Node], start: Node, *, is_open_ended: bool
    ) -> Iterator[Change]:
        old_ids, new_ids = ([node.piece.canonical for node in nodes] for nodes in (old, new))
        edits = SequenceMatcher(None, old_ids, new_ids, autojunk=False).get_opcodes()
        if is_open_ended and len(edits) > 1 and edits[-1][0] == "insert":
            edits.pop()
        for tag, old_start, old_end, new_start, new_end in edits:
            if tag != "equal":
                removed, added = old[old_start:old_end], new[new_start:new_end]
                if not removed and is_open_ended and added[0].piece.kind == HISTORY:
                    # Turns that come before a reminder mean that the reminder has moved.
                    removed = [each for each in old[old_start : old_start + 1] if each.piece.kind != HISTORY]
                yield self._edit(removed, added, old[old_start - 1] if old_start else start)
                continue
            for was, now in zip(old[old_start:old_end], new[new_start:new_end], strict=True):
                code = noise_between(was.piece, now.piece)
                # A section that gains or loses a neighbour also gains or loses the blank line between them.
                is_seam = code == "whitespace_changed" and was.piece.closes_block != now.piece.closes_block
                if code and not is_seam:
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
        sides = (
            next((each for each in nodes if each.piece.segment == piece.segment), None)
            for nodes in (removed, added)
        )
        return self._change(code, blamed, shared, *sides)

    def head(self) -> Iterator[Change]:
        old, new = self._before.head.node.below(ROOT), self._after.head.node.below(ROOT)
        found = []
        for is_tools in (True, False):
            was, now = (
                [node for node in nodes if (node.piece.form == Form.TOOL) == is_tools] for nodes in (old, new)
            )
            if [node.piece.wire for node in was] == [node.piece.wire for node in now]:
                continue
            start = (
                was[0].parent if was else ROOT if not now or now[0].parent is ROOT else self._before.head.node
            )
            changes = list(
                self.tools(was, now, start) if is_tools else self.text(was, now, start, is_open_ended=False)
            )
            # Equal text, cut into other blocks.
            found += changes or [self._change("system_changed", (now or was)[0], start, None, None)]
        return iter(sorted(found, key=lambda change: change.position))

    def history(self) -> Iterator[Change]:
        before, after = self._before.tail, self._after.tail
        shared = fork(after, before)[0]
        if shared is before:
            return
        old, new = (tail.ancestor(shared.depth + _HISTORY_WINDOW).below(shared) for tail in (before, after))
        changes = list(self.text(old, new, shared, is_open_ended=True))
        # Only _HISTORY_WINDOW pieces were compared, so the last difference may be where we stopped reading.
        # If none is found, the text is equal and its role or its blocks are not.
        is_cut = before.depth > shared.depth + _HISTORY_WINDOW
        yield from (
            (changes[:-1] if is_cut else changes)
            or changes
            or [self._change("history_changed", (new or old)[0], shared, None, None)]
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
