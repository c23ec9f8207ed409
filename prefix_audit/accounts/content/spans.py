"""Contexts as paths in a forest, so that what many requests carry is stored and charged once.

A span is one item's place in a context. It is a number, and is greater than its parent's.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from prefix_audit.captures.evidence import ContentKind
from prefix_audit.captures.exchange import Source

EMPTY = 0


class Item(Struct, frozen=True, eq=False, gc=False):
    """One thing in one conversation. It stays the same item when the text around it is rewritten."""

    kind: ContentKind
    name: str = ""
    thread: str = ""
    # Where it first appears, and its message where that line holds a whole request.
    source: Source | None = None
    path: str | None = None


UNATTRIBUTED = Item(ContentKind.UNATTRIBUTED)
Sized = tuple[Item, float]


class Stretch(NamedTuple):
    """The path that ends at a span. Its sizes times `scale` are a request's tokens."""

    tip: int = EMPTY
    scale: float = 1.0


class Spans:
    def __init__(self) -> None:
        self.items, self.parents, self.ends = [UNATTRIBUTED], [EMPTY], [0.0]
        # Skew-binary skip pointers: any place on a path is found in logarithmic time.
        self._jumps, self._depths = [EMPTY], [0]

    def extend(self, tip: int, sized: Iterable[Sized]) -> int:
        jumps, depths = self._jumps, self._depths
        for item, size in sized:
            jump = jumps[tip]
            jumps.append(jumps[jump] if depths[tip] + depths[jumps[jump]] == 2 * depths[jump] else tip)
            depths.append(depths[tip] + 1)
            self.items.append(item)
            self.parents.append(tip)
            self.ends.append(self.ends[tip] + size)
            tip = len(depths) - 1
        return tip

    def start(self, span: int) -> float:
        return self.ends[self.parents[span]]

    def size(self, span: int) -> float:
        return self.ends[span] - self.start(span)

    def tokens(self, stretch: Stretch) -> float:
        return self.ends[stretch.tip] * stretch.scale

    def holding(self, tip: int, offset: float) -> int:
        """The first span of a path that ends after an offset, or else its last."""
        ends, jumps, parents, offset = self.ends, self._jumps, self.parents, max(offset, 0)
        while ends[parents[tip]] > offset:
            tip = jumps[tip] if ends[jumps[tip]] > offset else parents[tip]
        return tip


class Selection:
    """Some of the items, and how much of any path they fill."""

    def __init__(self, spans: Spans, includes: Callable[[Item], bool]) -> None:
        self._spans, self._includes, self._sums = spans, includes, [0.0]

    def up_to(self, span: int) -> float:
        spans, sums = self._spans, self._sums
        for new in range(len(sums), span + 1):
            sums.append(
                sums[spans.parents[new]] + (spans.size(new) if self._includes(spans.items[new]) else 0)
            )
        return sums[span]

    def tokens_before(self, context: Iterable[Stretch], offset: float) -> float:
        spans, found = self._spans, 0.0
        for stretch in context:
            place = min(max(offset, 0) / stretch.scale, spans.ends[stretch.tip])
            span = spans.holding(stretch.tip, place)
            beyond = spans.ends[span] - place if self._includes(spans.items[span]) else 0
            found += (self.up_to(span) - beyond) * stretch.scale
            offset -= spans.tokens(stretch)
        return found

    def removed(self, tip: int, kept: int, amount: float) -> int:
        """A path less up to `amount` of these items, the oldest first, from after the span `kept`."""
        spans, later = self._spans, []
        while self.up_to(tip) > self.up_to(kept):
            later.append((spans.items[tip], spans.size(tip)))
            tip = spans.parents[tip]
        for item, size in reversed(later):
            cut = min(size, amount) if self._includes(item) else 0
            amount -= cut
            tip = spans.extend(tip, [(item, size - cut)]) if cut < size else tip
        return tip
