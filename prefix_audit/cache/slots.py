"""The cache of llama-server and Ollama: the prompt in the working slot, and earlier ones in host memory.

With several slots the idle ones are saved and cleared, so only the latest prompt is at hand.
"""

from collections import deque
from typing import Any

from msgspec import Struct

from prefix_audit.cache.automatic import automatic_entry_state, served_tokens
from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.checkpoints import Checkpoints, Memory
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable
from prefix_audit.tolerances import FEW_TOKENS

# The server saves a slot's prompt when less than this share of it would survive...
_WORTH_SAVING = 0.5
# ...and restores a saved one only when at least this share of it is used.
_WORTH_RESTORING = 0.25


class _Slot(Struct, eq=False):
    prompt: Any
    total: int
    memory: Memory


def _shared(prompt: Comparable, slot: _Slot | None) -> int:
    return prompt.compare(slot.prompt)[0] if slot and slot.prompt.partition == prompt.partition else 0


class SlotCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._checkpoints = Checkpoints(profile) if profile.needs_checkpoints else None
        self._working: _Slot | None = None
        self._saved: deque[_Slot] = deque()

    def entry_state(
        self, earlier: Comparable, used_at: float, prompt: Comparable, now: float
    ) -> tuple[EntryState, int]:
        return automatic_entry_state(earlier, used_at, now, self._profile)

    def _choose(self, prompt: Comparable) -> tuple[_Slot | None, int]:
        best, shared = self._working, _shared(prompt, self._working)
        is_similar = shared > self._profile.slot_similarity * prompt.counted_total
        if not best or (is_similar and shared >= _WORTH_SAVING * best.total):
            return best, shared
        if self._profile.saved_prompts:
            self._saved.append(best)
        if not is_similar and self._profile.slots > 1:
            best, shared = None, 0
        kept = shared / best.total if best and shared else 0.0
        for saved in self._saved:
            size = _shared(prompt, saved)
            if size > shared and size / saved.total > kept and size >= _WORTH_RESTORING * saved.total:
                best, shared, kept = saved, size, size / saved.total
        if best and best is not self._working:
            self._saved.remove(best)
        # The limit applies once the prompt to be restored has left host memory.
        if len(self._saved) > self._profile.saved_prompts:
            self._saved.popleft()
        return best, shared

    def use(self, prompt: Comparable, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        slot, shared = self._choose(prompt)
        is_whole = bool(slot and shared and prompt.compare(slot.prompt)[1] == 0)
        read = possible = served_tokens(shared, is_whole, self._profile)
        memory = slot.memory if slot else Memory()
        if self._checkpoints:
            # The slot also holds the reply, which the next prompt need not repeat token for token.
            is_continued = bool(slot and shared == slot.total and not (slot.prompt.is_answered or is_whole))
            slack = 0 if prompt.is_exact else FEW_TOKENS.tokens
            memory = self._checkpoints.resume(memory, possible, slack, is_continued=is_continued)
            read, memory = memory.live.end, self._checkpoints.read(memory, prompt)
        self._working = _Slot(prompt, prompt.total, memory)
        shortfall = "no_checkpoint" if possible - read > FEW_TOKENS.of(possible) else ""
        if prompt.dropped_messages:
            shortfall = "context_truncated"
        return Lookup(read, is_whole=is_whole and not shortfall, shortfall=shortfall)
