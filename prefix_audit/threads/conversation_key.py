"""What a history says about which conversation it is, ignoring all that a client may rewrite."""

from functools import reduce

from msgspec import Struct, structs

from prefix_audit.cache.tree import Node, Run
from prefix_audit.fingerprints.types import Form
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import HISTORY

# Looked up for every piece of every history.
_CALL, _THINKING, _SUMMARY_REQUEST = Form.CALL, Form.THINKING, Form.SUMMARY_REQUEST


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


def advance(before: ConversationKey, run: Run) -> ConversationKey:
    key = structs.replace(before)
    # What `from_reply` and `after_reply` have yet to take in. Only the latest reply's is ever hashed.
    from_reply: list[bytes] = []
    after_reply: list[bytes] = []
    reply_at, whole, was_in_reply = None, key.whole, key.is_in_reply
    for at, piece in enumerate(run.pieces):
        if piece.kind != HISTORY:
            continue
        form, is_in_reply = piece.form, piece.role == "assistant"
        key.asks_for_summary = form is _SUMMARY_REQUEST
        if key.asks_for_summary:
            continue
        if is_in_reply and not was_in_reply:
            key.from_reply = key.after_reply = key.call = b""
            from_reply, after_reply, reply_at = [], [], at
            key.replies += 1
        key.less_last_block, was_in_reply = b"" if piece.opens_message else whole, is_in_reply
        if form is not _THINKING:
            whole = digest(whole, piece.any_spacing)
            from_reply.append(piece.any_spacing)
        if is_in_reply:
            key.to_reply, key.call = whole, key.call or (piece.identity if form is _CALL else b"")
        elif key.replies:
            after_reply.append(piece.any_spacing)
        else:
            key.first_turn, key.summary = whole, whole if form == Form.SUMMARY else key.summary
    key.whole, key.is_in_reply = whole, was_in_reply
    key.from_reply = reduce(digest, from_reply, key.from_reply)
    key.after_reply = reduce(digest, after_reply, key.after_reply)
    key.before_reply = key.before_reply if reply_at is None else run.node(reply_at - 1)
    return key
