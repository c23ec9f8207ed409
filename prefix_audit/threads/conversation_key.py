"""What a history says about which conversation it is, ignoring all that a client may rewrite."""

from msgspec import Struct, structs

from prefix_audit.cache.tree import Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import HISTORY


class ConversationKey(Struct, gc=False):
    # Prompts, replies and results, without reminders, thinking, key order or spacing.
    whole: bytes = b""
    # The same less its last block, where that is not the whole of a message.
    less_last_block: bytes = b""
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


def extend(before: ConversationKey, node: Node) -> ConversationKey:
    piece = node.piece
    if piece.kind != HISTORY:
        return before
    if piece.form == Form.SUMMARY_REQUEST:
        return structs.replace(before, asks_for_summary=True)
    key = structs.replace(before, is_in_reply=piece.role == "assistant", asks_for_summary=False)
    if key.is_in_reply and not before.is_in_reply:
        key.from_reply = key.after_reply = key.call = b""
        key.before_reply, key.replies = node.parent, before.replies + 1
    key.less_last_block = b"" if piece.opens_message else before.whole
    if piece.form != Form.THINKING:
        key.whole = digest(key.whole, piece.any_spacing)
        key.from_reply = digest(key.from_reply, piece.any_spacing)
    if key.is_in_reply:
        key.to_reply = key.whole
        key.call = key.call or (piece.identity if piece.form == Form.CALL else b"")
    elif key.replies:
        key.after_reply = digest(key.after_reply, piece.any_spacing)
    else:
        key.first_turn = key.whole
        key.summary = key.whole if piece.form == Form.SUMMARY else key.summary
    return key
