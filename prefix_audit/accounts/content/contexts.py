"""Lay out each request's context: what it keeps of earlier ones, and what it adds."""

from collections.abc import Container, Sequence
from math import inf
from typing import NamedTuple

from prefix_audit import tolerances
from prefix_audit.accounts.charges import Charge, charge_of
from prefix_audit.accounts.content.pieces import PieceNamer
from prefix_audit.accounts.content.sizes import bytes_per_token, fitted, text_ratio, total
from prefix_audit.accounts.content.spans import EMPTY, UNATTRIBUTED, Item, Selection, Sized, Spans, Stretch
from prefix_audit.cache.prompt import Prompt
from prefix_audit.cache.tree import HEAD, ROOT, Node
from prefix_audit.captures.evidence import BlindSpot, ContentKind, Event
from prefix_audit.captures.exchange import Source
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Judged


class Context(NamedTuple):
    """In the prompt's order. Whatever a request has beyond their sum is unattributed."""

    # Start-up text that the log does not hold.
    unseen: Stretch = Stretch()
    # Tools and system text, which can change while the messages stay.
    head: Stretch = Stretch()
    messages: Stretch = Stretch()


UNKNOWN = Context()
# Text that the log does not show, where it does show when that text came.
_EARLIER_TURNS = Item(ContentKind.UNATTRIBUTED, "earlier_turns")
_AFTER_COMPACTION = Item(ContentKind.UNATTRIBUTED, "after_compaction")
# In tokens: what sums of floating-point sizes may be out by.
_ROUNDING = 1e-6


class Contexts:
    """Of every request of an audit, or of those in some of its threads."""

    def __init__(self, judged: Sequence[Judged], threads: Container[str] | None = None) -> None:
        self.spans, self._namer = Spans(), PieceNamer()
        self._bytes_per_token = bytes_per_token(each.turn for each in judged)
        self._items: dict[object, Item] = {}
        self._tips: dict[tuple[str, str], dict[Node, int]] = {}
        self._thinking, self._unattributed, self._results = map(
            self._of_kind, (ContentKind.THINKING, ContentKind.UNATTRIBUTED, ContentKind.TOOL_RESULT)
        )
        self.of: dict[Turn | None, Context] = {}
        # Each item's size in the first request that held it.
        self.first_tokens: dict[Item, float] = {}
        for each in judged:
            if (threads is None or each.turn.thread in threads) and (charge := charge_of(each)):
                first_new = len(self.spans.items)
                self.of[each.turn] = context = self._lay_out(each, charge)
                self._note_sizes(context, first_new)

    def _note_sizes(self, context: Context, first_new: int) -> None:
        spans = self.spans
        for span, scale in context:
            while span >= first_new:
                self.first_tokens.setdefault(spans.items[span], spans.size(span) * scale)
                span = spans.parents[span]

    def _of_kind(self, kind: ContentKind) -> Selection:
        return Selection(self.spans, lambda item: item.kind is kind)

    def tokens(self, context: Context) -> float:
        return sum(map(self.spans.tokens, context))

    def _resized(self, context: Context, tokens: float) -> Context:
        ratio = tokens / (self.tokens(context) or inf)
        return Context(*(Stretch(tip, scale * ratio) for tip, scale in context)) if ratio else UNKNOWN

    def _lay_out(self, judged: Judged, charge: Charge) -> Context:
        turn, outcome = judged.turn, judged.whole
        context = self._from_request(turn, outcome.prompt) if outcome else self._from_contents(judged, charge)
        return (
            self._resized(context, charge.total)
            if self.tokens(context) > charge.total + _ROUNDING
            else context
        )

    def _unseen(self, turn: Turn, kind: ContentKind, tokens: float) -> Stretch:
        key = turn.thread, kind
        item = self._items.get(key) or self._items.setdefault(key, Item(kind, "", turn.thread))
        return Stretch(self.spans.extend(EMPTY, [(item, tokens)])) if tokens > 0 else Stretch()

    def _piece_item(self, turn: Turn, node: Node) -> Item:
        key, request = (turn.thread, node.piece.content, node.message), turn.request
        if key not in self._items:
            path = (
                node.piece.place_among(request.tools)
                if node.message == HEAD
                else f"{request.history_key}[{node.message}]"
            )
            self._items[key] = Item(*self._namer.name(node), turn.thread, request.source, path)
        return self._items[key]

    def _path(self, turn: Turn, end: Node, room: float | None = None) -> int:
        """Pieces that the conversation has sent before keep their sizes, and new ones fill the room."""
        tips, node, new = self._tips.setdefault((turn.thread, turn.request.model), {ROOT: EMPTY}), end, []
        while node not in tips:
            new.append(node)
            node = node.parent
        tip, new = tips[node], new[::-1]
        added: list[Sized] = [(self._piece_item(turn, each), each.piece.tokens) for each in new]
        if room is not None and (growth := room - self.spans.ends[tip]) > total(added) / 4:
            added = fitted(added, growth, _output_before(turn))
        for node, sized in zip(new, added, strict=True):
            tip = tips[node] = self.spans.extend(tip, [sized])
        return tip

    def _from_request(self, turn: Turn, prompt: Prompt) -> Context:
        scale = prompt.scale
        is_startup = scale.lead <= tolerances.HIDDEN_FRAMING or turn.request.omits_system
        unseen = self._unseen(turn, ContentKind.STARTUP if is_startup else UNATTRIBUTED.kind, scale.lead)
        head = Stretch(self._path(turn, prompt.head.node), scale.fixed or 1.0)
        room = max(prompt.size(prompt.end) - scale.lead - self.spans.tokens(head), 1)
        tip = self._path(turn, prompt.tail, room)
        return Context(unseen, head, Stretch(tip, room / (self.spans.ends[tip] or room)))

    def _added(self, turn: Turn) -> list[Sized]:
        request, added = turn.request, []
        ratio, file = self._bytes_per_token[request.model], request.source.file
        ratio = ratio if turn.previous else text_ratio(ratio)
        for each in request.contents:
            # After a rewind, two requests add the same reply.
            item = Item(each.kind, each.name, turn.thread, Source(file, each.line))
            added.append((self._items.setdefault((file, each), item), each.size / ratio))
        return added

    def _from_contents(self, judged: Judged, charge: Charge) -> Context:
        turn, added = judged.turn, self._added(judged.turn)
        before = self.of.get(turn.previous, UNKNOWN)
        if not added and (before is UNKNOWN or turn.is_link_guessed):
            return UNKNOWN
        if not turn.previous or before is UNKNOWN:
            return self._opening(judged, added, charge.total)
        if turn.follows_compaction:
            before = before._replace(messages=Stretch())
        elif turn.previous.request.model != turn.request.model:
            # Another model may count the same text differently.
            before = self._resized(before, max(charge.total - total(added), 0))
        else:
            before, added = self._less_what_was_dropped(turn, before, added, charge)
        return self._grown(turn, before, added, charge)

    def _opening(self, judged: Judged, added: list[Sized], tokens: int) -> Context:
        turn = judged.turn
        if total(added) > tokens:
            added = fitted(added, tokens, None)
        startup = unseen = tokens - total(added)
        if turn.previous or BlindSpot.EARLIER_TURNS in turn.request.blind_spots:
            # Only what other conversations of its kind also read is known to be start-up text.
            startup = min(unseen, judged.outcome.prompt.head.node.tokens if judged.outcome else 0)
        messages = self.spans.extend(EMPTY, [(_EARLIER_TURNS, unseen - startup), *added])
        return Context(self._unseen(turn, ContentKind.STARTUP, startup), messages=Stretch(messages))

    def _less_what_was_dropped(
        self, turn: Turn, before: Context, added: list[Sized], charge: Charge
    ) -> tuple[Context, list[Sized]]:
        """No log says what a client or provider took out. Usage says how much, and that it was not read."""
        spans, (tip, scale) = self.spans, before.messages
        start = spans.tokens(before.unseen) + spans.tokens(before.head)
        read = ((charge.read or 0) - start) / scale
        kept = spans.holding(tip, read)
        kept = kept if read > spans.ends[kept] - spans.size(kept) / 2 else spans.parents[kept]

        def excess() -> float:
            return start + spans.ends[tip] * scale + total(added) - charge.total

        if any(item.kind is ContentKind.PROMPT for item, _ in added):
            # Many models are not sent the thinking of earlier turns.
            spoken = [each for each in added if each[0].kind is not ContentKind.THINKING]
            earlier = (self._thinking.up_to(tip) - self._thinking.up_to(kept)) * scale
            if excess() > (earlier + total(added) - total(spoken)) / 2:
                tip, added = self._thinking.removed(tip, kept, inf), spoken
        if excess() > total(added) or Event.MICROCOMPACTION in turn.request.events:
            for selection in (self._results, self._thinking, self._unattributed):
                tip = selection.removed(tip, kept, excess() / scale) if excess() > 1 else tip
        return before._replace(messages=Stretch(tip, scale)), added

    def _grown(self, turn: Turn, before: Context, added: list[Sized], charge: Charge) -> Context:
        request, (tip, scale), kept = turn.request, before.messages, self.tokens(before)
        growth, output = charge.total - kept, None if turn.follows_compaction else _output_before(turn)
        is_intact = (charge.read or 0) >= kept - tolerances.ANCHORED_OFFSET.of(kept)
        # A result may be an image or a document, whose size in the log says little.
        may_be_any_size = is_intact and any(item.kind is ContentKind.TOOL_RESULT for item, _ in added)
        most = total(added) + tolerances.UNSEEN_GROWTH.of(total(added)) + (output or 0)
        if growth < 0 or (request.usage and request.usage.has_several_passes):
            pass
        elif added and (growth <= most or may_be_any_size):
            added = fitted(added, growth, output)
        else:
            added = [
                *added,
                (_AFTER_COMPACTION if turn.follows_compaction else UNATTRIBUTED, growth - total(added)),
            ]
        tip = self.spans.extend(tip, [(item, size / scale) for item, size in added])
        return before._replace(messages=Stretch(tip, scale))


def _output_before(turn: Turn) -> int | None:
    usage = turn.previous and turn.previous.request.usage
    return usage.output if usage else None
