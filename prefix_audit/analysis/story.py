"""What a history says about which conversation it is, ignoring all that a client may rewrite."""

from msgspec import Struct, structs

from prefix_audit.cache.tree import Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import HISTORY


class Story(Struct, gc=False):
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
        return structs.replace(story, asks_for_summary=True)
    told = structs.replace(story, is_in_reply=piece.role == "assistant", asks_for_summary=False)
    if told.is_in_reply and not story.is_in_reply:
        told.from_reply = told.after_reply = told.call = b""
        told.before_reply, told.replies = node.parent, story.replies + 1
    if piece.form != Form.THINKING:
        told.whole = digest(told.whole, piece.any_spacing)
        told.from_reply = digest(told.from_reply, piece.any_spacing)
    if told.is_in_reply:
        told.to_reply = told.whole
        told.call = told.call or (piece.trait if piece.form == Form.CALL else b"")
    elif told.replies:
        told.after_reply = digest(told.after_reply, piece.any_spacing)
    else:
        told.first_turn = told.whole
        told.summary = told.whole if piece.form == Form.SUMMARY else told.summary
    return told
