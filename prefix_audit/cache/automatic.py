"""A cache that keeps every prompt and serves the longest common prefix: OpenAI, vLLM, SGLang.

Prompts are kept sorted, so the best match for a new one is a neighbour.
"""

from bisect import bisect_left, bisect_right
from collections import OrderedDict, defaultdict, deque
from math import inf
from typing import Any

from msgspec import Struct

from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable
from prefix_audit.tolerances import FEW_TOKENS

# A new unit is told to at most this many prompts on each side, which bounds the work for a request.
_MOST_NEIGHBOURS = 32


class _Stored(Struct, eq=False):
    prompt: Any
    # Eviction takes a prompt's tail first.
    kept: int
    total: int
    expires_at: float
    # Where along it an earlier prompt ended or two forked, in order. Some backends serve or evict by these.
    units: tuple[int, ...] = ()


def served_tokens(shared: int, is_whole: bool, profile: Profile) -> int:
    """What a backend reads of a shared prefix. `is_whole` means that the prompt has nothing more."""
    shared -= is_whole and profile.recomputes_last_token
    return shared - shared % profile.block_tokens if shared >= max(profile.minimum_tokens, 1) else 0


def automatic_entry_state(
    earlier: Comparable, used_at: float, now: float, profile: Profile
) -> tuple[EntryState, int]:
    total, ttl = earlier.total, earlier.ttl_seconds
    if total < profile.minimum_tokens:
        return "never_stored", total
    return "expired" if ttl and now - used_at > ttl else "alive", served_tokens(total, False, profile)


def _up_to(units: tuple[int, ...], size: int) -> tuple[int, ...]:
    return units[: bisect_right(units, size)]


class PrefixCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._sorted: defaultdict[object, list[_Stored]] = defaultdict(list)
        self._by_age: OrderedDict[_Stored, None] = OrderedDict()
        # One queue for each lifetime, so that each is in the order of expiry.
        self._expiring: defaultdict[int, deque[_Stored]] = defaultdict(deque)
        self._tokens = 0
        self._serves_units = profile.stores_whole_units or profile.needs_checkpoints
        self._evicts_units = bool(profile.evicts_whole_leaves and profile.capacity_tokens)

    def entry_state(
        self, earlier: Comparable, used_at: float, prompt: Comparable, now: float
    ) -> tuple[EntryState, int]:
        return automatic_entry_state(earlier, used_at, now, self._profile)

    def _whole_blocks(self, tokens: int) -> int:
        return tokens - tokens % self._profile.block_tokens

    def _place(self, prompt: Comparable) -> tuple[list[_Stored], int]:
        shelf = self._sorted[prompt.partition]
        return shelf, bisect_left(shelf, True, key=lambda stored: prompt.compare(stored.prompt)[1] <= 0)

    def _release(self, stored: _Stored, tokens: int) -> None:
        """Free at least that many of the tokens that no other prompt shares, or all of them."""
        shelf, index = self._place(stored.prompt)
        index = shelf.index(stored, index)
        neighbours = shelf[max(index - 1, 0) : index] + shelf[index + 1 : index + 2]
        shared = max(
            (min(stored.prompt.compare(each.prompt)[0], each.kept) for each in neighbours), default=0
        )
        held, shared = self._whole_blocks(stored.kept), self._whole_blocks(shared)
        left = self._whole_blocks(held - tokens)
        stored.units = _up_to(stored.units, left)
        if self._evicts_units:
            left = max(stored.units, default=0)
        stored.kept = min(held, max(left, shared))
        self._tokens -= held - stored.kept
        if left <= shared:
            del shelf[index], self._by_age[stored]

    def _add_unit(self, shelf: list[_Stored], index: int, unit: int) -> None:
        """Every prompt that passes through a unit holds it, so that any neighbour knows of it."""
        prompt = shelf[index].prompt
        if not unit or unit in shelf[index].units:
            return
        before = reversed(shelf[max(index - _MOST_NEIGHBOURS, 0) : index])
        for side in (shelf[index : index + _MOST_NEIGHBOURS], before):
            for each in side:
                if min(prompt.compare(each.prompt)[0], each.kept) < unit:
                    break
                at = bisect_left(each.units, unit)
                each.units = (*each.units[:at], unit, *each.units[at:])

    def use(self, prompt: Comparable, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        profile, total, ttl = self._profile, prompt.total, prompt.ttl_seconds
        for queue in self._expiring.values():
            while queue and queue[0].expires_at < now:
                if (expired := queue.popleft()) in self._by_age:
                    self._release(expired, expired.kept)

        shelf, index = self._place(prompt)
        best, shared, is_repeat = None, 0, False
        for at in range(min(index, len(shelf) - 1), max(index - 2, -1), -1):
            neighbour = shelf[at]
            size, order = prompt.compare(neighbour.prompt)
            if min(size, neighbour.kept) >= shared:
                best, shared, is_repeat = neighbour, min(size, neighbour.kept), order == 0
            if size == neighbour.total and (ttl or inf) + now >= neighbour.expires_at:
                # The new prompt holds all of it, for at least as long.
                del shelf[at], self._by_age[neighbour]
                index = min(index, at)
        is_whole = is_repeat and best is not None and shared >= self._whole_blocks(best.total)
        read = possible = served_tokens(shared, is_whole, profile)

        stored = _Stored(prompt, total, total, now + (ttl or inf))
        shelf.insert(index, stored)
        self._by_age[stored] = None
        if ttl:
            self._expiring[ttl].append(stored)
        if self._serves_units or self._evicts_units:
            slack = 0 if prompt.is_exact else FEW_TOKENS.tokens
            stored.units = _up_to(best.units, shared + slack) if best else ()
            if self._serves_units:
                read = min(possible, max(_up_to(stored.units, possible + slack)[-1:], default=0))
            # A common prefix becomes a unit once two requests have shown it.
            self._add_unit(shelf, index, possible)
            self._add_unit(shelf, index, served_tokens(total, True, profile))
        self._tokens += max(0, self._whole_blocks(total) - self._whole_blocks(shared))
        if profile.capacity_tokens:
            # While the request runs, its last block takes a whole one however little it holds.
            room = profile.capacity_tokens - (profile.block_tokens if total % profile.block_tokens else 0)
            while self._tokens > room and self._by_age:
                self._release(next(iter(self._by_age)), self._tokens - room)
        is_short = profile.needs_checkpoints and read < possible
        return Lookup(read, is_whole=is_whole and read == possible, shortfall="no_checkpoint" * is_short)
