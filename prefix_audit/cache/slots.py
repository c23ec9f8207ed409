"""llama-server's cache: the prompt in the working slot, and earlier ones saved in host memory.

With several slots the idle ones are saved and cleared, so only the latest prompt is at hand.
"""

from collections import deque
from typing import Any

from prefix_audit.cache.automatic import automatic_entry_state, served_tokens
from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable

# The server saves a slot's prompt when less than this share of it would survive...
_WORTH_SAVING = 0.5
# ...and restores a saved one only when at least this share of it is used.
_WORTH_RESTORING = 0.25


def _shared(prompt: Comparable, stored: Any) -> int:
    return prompt.compare(stored)[0] if stored and stored.partition == prompt.partition else 0


class SlotCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._working: Any = None
        self._saved: deque[Any] = deque(maxlen=profile.saved_prompts)

    def entry_state(
        self, earlier: Comparable, used_at: float, prompt: Comparable, now: float
    ) -> tuple[EntryState, int]:
        return automatic_entry_state(earlier, used_at, now, self._profile)

    def use(self, prompt: Comparable, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        best, shared = self._working, _shared(prompt, self._working)
        is_similar = shared > self._profile.slot_similarity * prompt.counted_total
        if best and not (is_similar and shared >= _WORTH_SAVING * best.total):
            self._saved.append(best)
            if not is_similar and self._profile.slots > 1:
                best, shared = None, 0
            kept = shared / best.total if best else 0.0
            for saved in self._saved:
                size = _shared(prompt, saved)
                if size > shared and size / saved.total > kept and size >= _WORTH_RESTORING * saved.total:
                    best, shared, kept = saved, size, size / saved.total
            if best in self._saved and best is not self._working:
                self._saved.remove(best)
        self._working = prompt
        is_whole = bool(shared) and prompt.compare(best)[1] == 0
        return Lookup(served_tokens(shared, is_whole, self._profile), is_whole=is_whole)
