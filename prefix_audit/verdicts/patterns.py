"""Rename changes to the system prompt that only make sense as a series."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import structs

from prefix_audit.cache.tree import HEAD
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Change

Changes = tuple[Change, ...]
# Two conversations may differ in a number on purpose; this many values mean that it moves by itself.
_MOVING_VALUES = 3
_GROWING_TURNS = 2


def _numbers_moved(change: Change) -> bytes:
    """What stays the same, where a change is only to numbers and dates."""
    was, now = change.was, change.now
    return now.piece.any_numbers if was and now and was.piece.any_numbers == now.piece.any_numbers else b""


def _has_grown(change: Change) -> bool:
    was, now = change.was, change.now
    if not now or now.message != HEAD:
        return False
    return not was or (
        now.piece.tokens > was.piece.tokens and now.piece.stretches.startswith(was.piece.stretches)
    )


def with_patterns(turns: Sequence[Turn], changes: Sequence[Changes]) -> list[Changes]:
    edits = [
        (turn, change)
        for turn, its in zip(turns, changes, strict=True)
        for change in its
        if change.code == "system_changed"
    ]
    values: defaultdict[bytes, set[bytes]] = defaultdict(set)
    for _, change in edits:
        values[_numbers_moved(change)].update(node.piece.content for node in (change.was, change.now) if node)
    growth = Counter(
        turn.thread for turn in {turn for turn, change in edits if turn.previous and _has_grown(change)}
    )
    renamed = list(changes)
    for turn, change in edits:
        is_same_run = turn.previous and turn.previous.request.client_version == turn.request.client_version
        if (line := _numbers_moved(change)) and (is_same_run or len(values[line]) >= _MOVING_VALUES):
            code = "dynamic_system_value"
        elif is_same_run and _has_grown(change) and growth[turn.thread] >= _GROWING_TURNS:
            code = "system_message_hoisted"
        else:
            continue
        its = renamed[turn.index]
        renamed[turn.index] = tuple(
            structs.replace(each, code=code) if each is change else each for each in its
        )
    return renamed
