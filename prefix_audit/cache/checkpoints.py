"""Where llama-server can resume a hybrid or sliding-window model.

Such a model's memory cannot be cut back to any token. The server copies it at a few places while it reads
a prompt, and after a change falls back to the last copy that still applies.
"""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable

# llama-server's defaults.
_BATCH_TOKENS = 2048
_SPACING_TOKENS = 8192
_MOST_CHECKPOINTS = 32
_LAST_BATCH_TOKENS = 4
_LEAST_GAP_TOKENS = 64
_CELL_PADDING = 256


class Span(NamedTuple):
    """The positions whose state is held: a window's worth, or only the last for a hybrid model."""

    first: int
    end: int


class Memory(NamedTuple):
    live: Span = Span(0, 0)
    checkpoints: tuple[Span, ...] = ()


class Checkpoints:
    def __init__(self, profile: Profile) -> None:
        self._is_periodic, self._ubatch = profile.checkpoints == "periodic", profile.ubatch_tokens
        self._window = profile.window_tokens if profile.attention == "sliding" else 0
        cells = self._window * profile.slots + self._ubatch
        self._cells = cells + -cells % _CELL_PADDING if self._window else 1

    def resume(self, memory: Memory, shared: int, slack: int, *, is_continued: bool) -> Memory:
        """Cut the memory back to a shared prefix. The end of its live span is then what is reused."""
        live = memory.live
        # A span serves if it reaches back before the window of the first new token.
        needed = max(1, shared + slack - self._window)
        if is_continued or (self._window and live.first < needed):
            first, end = live.first, shared
        else:
            live = next((each for each in reversed(memory.checkpoints) if each.first < needed), Span(0, 0))
            end = min(shared, max(0, live.end - bool(self._window)))
            # What follows overwrites the restored cells that lie before the window.
            first = max(0, end - self._window + 1) if self._window else live.first
        kept = bisect_right(memory.checkpoints, end + 1, key=attrgetter("end"))
        return Memory(Span(first, end), memory.checkpoints[:kept])

    def read(self, memory: Memory, prompt: Comparable) -> Memory:
        """Read the rest of a prompt."""
        checkpoints = list(memory.checkpoints)

        def span(end: int) -> Span:
            return Span(max(memory.live.first, end - self._cells, 0), end)

        for place, least_gap in self._places(memory.live.end, prompt):
            if place and (place > checkpoints[-1].end + least_gap if checkpoints else True):
                checkpoints.append(span(place))
        if self._is_periodic:
            # Later builds have the same limit, but which checkpoints they give up is not known.
            del checkpoints[:-_MOST_CHECKPOINTS]
        return Memory(span(prompt.total), tuple(checkpoints))

    def _places(self, start: int, prompt: Comparable) -> Iterator[tuple[int, int]]:
        """Where a checkpoint may be made, and how far it must then lie past the one before."""
        near_end = {max(start, prompt.total - _LAST_BATCH_TOKENS - back) for back in (self._ubatch, 0)}
        if self._is_periodic:
            for place in range(start, min(near_end), _BATCH_TOKENS):
                if place >= _SPACING_TOKENS:
                    yield place, _SPACING_TOKENS - 1
            yield from ((place, _LEAST_GAP_TOKENS) for place in sorted(near_end))
            return
        turns = prompt.user_starts(start)
        gaps = dict.fromkeys(turns, _SPACING_TOKENS) | dict.fromkeys([*turns[-1:], *near_end], 0)
        yield from sorted(gaps.items())
