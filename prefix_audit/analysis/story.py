"""What a history says about which conversation it is, ignoring all that a client may rewrite."""

from typing import NamedTuple

from prefix_audit.cache.tree import Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import HISTORY


class Story(NamedTuple):
    # Prompts, replies and results, without reminders, thinking, key order or spacing.
    whole: bytes = b""
    # The same up to the end of the latest reply, and from its start.
    to_reply: bytes = b""
    from_reply: bytes = b""
    # The first turn, how many replies there are, and what follows the latest: all but that reply itself.
    first_turn: bytes = b""
    replies: int = 0
    after_reply: bytes = b""
    # The id of that reply's first tool call, and the node just before the reply.
    call: bytes = b""
    before_reply: Node | None = None
    is_in_reply: bool = False
    # The summary that it opens with, after a compaction.
    summary: bytes = b""
    asks_for_summary: bool = False


def extend(story: Story, node: Node) -> Story:
    piece = node.piece
    if piece.kind != HISTORY:
        return story
    if piece.form == Form.SUMMARY_REQUEST:
        return story._replace(asks_for_summary=True)
    (
        whole,
        to_reply,
        from_reply,
        first_turn,
        replies,
        after_reply,
        call,
        before_reply,
        was_in_reply,
        summary,
        _,
    ) = story
    is_in_reply = piece.role == "assistant"
    if is_in_reply and not was_in_reply:
        from_reply, after_reply, call, before_reply, replies = b"", b"", b"", node.parent, replies + 1
    if piece.form != Form.THINKING:
        whole, from_reply = digest(whole, piece.any_spacing), digest(from_reply, piece.any_spacing)
    if is_in_reply:
        to_reply, call = whole, call or (piece.trait if piece.form == Form.CALL else b"")
    elif replies:
        after_reply = digest(after_reply, piece.any_spacing)
    else:
        first_turn, summary = whole, whole if piece.form == Form.SUMMARY else summary
    return Story(
        whole,
        to_reply,
        from_reply,
        first_turn,
        replies,
        after_reply,
        call,
        before_reply,
        is_in_reply,
        summary,
    )
