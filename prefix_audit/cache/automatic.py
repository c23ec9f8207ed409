"""A cache that keeps every prompt and serves the longest common prefix: OpenAI, vLLM, SGLang.

Prompts are kept sorted, so the best match for a new one is a neighbour.
"""

from bisect import bisect_left
from collections import OrderedDict, defaultdict, deque
from typing import Any

from msgspec import Struct

from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable


class _Stored(Struct, eq=False):
    prompt: Any
    # Eviction takes a prompt's tail first.
    kept: int
    expires_at: float
    # Where the backend serves only whole units: the lengths at which one ends.
    units: frozenset[int]


def served_tokens(shared: int, is_whole: bool, profile: Profile) -> int:
    """What a backend reads of a shared prefix. `is_whole` means that the prompt has nothing more."""
    shared -= is_whole and profile.recomputes_last_token
    return shared - shared % profile.block_tokens if shared >= max(profile.minimum_tokens, 1) else 0


def automatic_entry_state(
    earlier: Comparable, used_at: float, now: float, profile: Profile
) -> tuple[EntryState, int]:
    if earlier.total < profile.minimum_tokens:
        return "never_stored", earlier.total
    ttl = getattr(earlier, "ttl_seconds", profile.ttl_seconds)
    return "expired" if ttl and now - used_at > ttl else "alive", served_tokens(earlier.total, False, profile)


class PrefixCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._sorted: defaultdict[object, list[_Stored]] = defaultdict(list)
        self._by_age: OrderedDict[_Stored, None] = OrderedDict()
        # One queue for each lifetime, so that each is in the order of expiry.
        self._expiring: defaultdict[int, deque[_Stored]] = defaultdict(deque)
        self._tokens = 0

    def entry_state(
        self, earlier: Comparable, used_at: float, prompt: Comparable, now: float
    ) -> tuple[EntryState, int]:
        return automatic_entry_state(earlier, used_at, now, self._profile)

    def _place(self, prompt: Comparable) -> tuple[list[_Stored], int]:
        shelf = self._sorted[prompt.partition]
        return shelf, bisect_left(shelf, True, key=lambda stored: prompt.compare(stored.prompt)[1] <= 0)

    def _shared(self, prompt: Comparable, neighbours: list[_Stored]) -> list[tuple[int, _Stored]]:
        return [(min(prompt.compare(each.prompt)[0], each.kept), each) for each in neighbours]

    def _release(self, stored: _Stored, tokens: int) -> None:
        """Free up to that many of the tokens that no other prompt shares."""
        shelf, index = self._place(stored.prompt)
        neighbours = shelf[max(index - 1, 0) : index] + shelf[index + 1 : index + 2]
        own = max(
            0, stored.kept - max((size for size, _ in self._shared(stored.prompt, neighbours)), default=0)
        )
        self._tokens -= min(own, tokens)
        stored.kept -= min(own, tokens)
        if tokens >= own:
            del shelf[index], self._by_age[stored]

    def use(self, prompt: Comparable, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        profile = self._profile
        for queue in self._expiring.values():
            while queue and queue[0].expires_at < now:
                if (expired := queue.popleft()) in self._by_age:
                    self._release(expired, expired.kept)
        shelf, index = self._place(prompt)
        start = max(index - 1, 0)
        matches = self._shared(prompt, shelf[start : index + 1])
        shared, best = max(matches, key=lambda match: match[0], default=(0, None))
        units = frozenset(unit for unit in best.units if unit <= shared) if best else frozenset()
        is_whole = bool(best and prompt.compare(best.prompt)[1] == 0)
        read = served_tokens(
            max(units, default=0) if profile.stores_whole_units else shared, is_whole, profile
        )

        ttl = getattr(prompt, "ttl_seconds", profile.ttl_seconds)
        stored = _Stored(prompt, prompt.total, now + ttl if ttl else float("inf"), frozenset())
        if profile.stores_whole_units:
            # A common prefix becomes a unit once two requests have shown it.
            stored.units = frozenset([*sorted(units)[:8], *sorted(units)[-8:], shared, prompt.total])
            if best:
                best.units |= {shared}
        shelf.insert(index, stored)
        self._by_age[stored] = None
        if ttl:
            self._expiring[ttl].append(stored)
        self._tokens += max(0, prompt.total - shared)
        for _, neighbour in matches:
            if prompt.compare(neighbour.prompt)[0] == neighbour.prompt.total:
                # The new prompt holds all of it.
                del shelf[shelf.index(neighbour, start)], self._by_age[neighbour]
        while profile.capacity_tokens and self._tokens > profile.capacity_tokens and self._by_age:
            self._release(next(iter(self._by_age)), self._tokens - profile.capacity_tokens)
        return Lookup(
            read, is_whole=is_whole and read >= served_tokens(best.prompt.total if best else 0, True, profile)
        )
