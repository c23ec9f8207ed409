"""A cache that writes at marked blocks and looks a few positions back from each for an earlier write."""

from collections import defaultdict

from msgspec import Struct

from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Prompt
from prefix_audit.cache.tree import HEAD, ROOT
from prefix_audit.fingerprints.types import Form
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.tolerances import SAME_ENTRY

# Consecutive blocks of one of these forms may count as one position.
_RUNS = (Form.CALL, Form.RESULT)


class _Entry(Struct, eq=False):
    tokens: int
    ttl_seconds: int
    used_at: float
    readable_at: float
    # Whether fast mode can read it.
    is_fast: bool = False
    # Entries of the same lifetime written on top of it. Their use renews it, which is checked on demand.
    extensions: list["_Entry"] = []
    # The nearest entry beneath it with another lifetime.
    other: "_Entry | None" = None

    def is_alive(self, now: float) -> bool:
        if now - self.used_at <= self.ttl_seconds:
            return True
        unchecked, visited = [self], []
        while unchecked:
            entry = unchecked.pop()
            if now - entry.used_at <= self.ttl_seconds:
                self.used_at = entry.used_at
                return True
            visited.append(entry)
            unchecked += entry.extensions
        for entry in visited:
            entry.extensions = []
        return False

    def renew(self, now: float) -> None:
        self.used_at = now
        if self.other and self.other.is_alive(now):
            self.other.used_at = now

    def stack_on(self, below: "_Entry", now: float) -> None:
        is_alike = below.ttl_seconds == self.ttl_seconds
        same, self.other = (below, below.other) if is_alike else (below.other, below)
        if same and same.ttl_seconds == self.ttl_seconds and same.is_alive(now):
            same.extensions.append(self)


# Entries by the digest of their node.
_Shelf = dict[bytes, _Entry]


class BreakpointCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._shelves = defaultdict[bytes, _Shelf](dict)

    def entry_state(
        self, earlier: Prompt, used_at: float, prompt: Prompt, now: float
    ) -> tuple[EntryState, int]:
        if not earlier.breakpoints:
            return "never_stored", earlier.size(earlier.end)
        node = earlier.breakpoints[-1].node
        shelf = self._shelves[earlier.namespace if node.message == HEAD else earlier.message_namespace]
        if not (entry := shelf.get(node.digest)):
            return "never_stored", earlier.size(node)
        if not entry.is_alive(now):
            return "expired", entry.tokens
        if entry.readable_at > now:
            return "pending", entry.tokens
        if entry.ttl_seconds < ONE_HOUR and self._profile.follows_claude_rules:
            # A 1-hour write may discard a 5-minute hit before it. No source says so, so it predicts no miss.
            for each in prompt.breakpoints:
                if each.ttl_seconds == ONE_HOUR and prompt.position(each.node) > earlier.position(node):
                    return "short_lived", entry.tokens
        return "alive", entry.tokens

    def _find(self, prompt: Prompt, now: float, heads: _Shelf, messages: _Shelf) -> tuple[_Entry | None, int]:
        profile = self._profile
        for each in reversed(prompt.breakpoints):
            node, positions = each.node, 0
            while node is not ROOT and positions < profile.lookback:
                entry = (heads if node.message == HEAD else messages).get(node.digest)
                # Entering fast mode keeps only the tools. The sources differ on leaving it.
                is_reachable = entry and (not prompt.is_fast or entry.is_fast or node.piece.form == Form.TOOL)
                if entry and is_reachable and entry.readable_at <= now and entry.is_alive(now):
                    return entry, prompt.position(node)
                piece, parent = node.piece, node.parent
                is_in_run = piece.form in _RUNS and parent is not ROOT and parent.piece.form == piece.form
                positions += piece.opens_block and not (is_in_run and profile.merges_tool_runs)
                node = prompt.head.node if parent is ROOT and node.message != HEAD else parent
        return None, 0

    def use(self, prompt: Prompt, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        heads, messages = self._shelves[prompt.namespace], self._shelves[prompt.message_namespace]
        hit, hit_position = self._find(prompt, now, heads, messages)
        read = stored = stored_1h = hit.tokens if hit else 0
        below, position, last = hit, 0, prompt.breakpoints[-1] if prompt.breakpoints else None
        is_fast = prompt.is_fast or (hit is not None and hit.is_fast)
        for each in prompt.breakpoints:
            node, ttl = each.node, each.ttl_seconds
            shelf, position = heads if node.message == HEAD else messages, prompt.position(node)
            entry, is_exact = shelf.get(node.digest), each is last and prompt.scale.is_stored_size_exact
            if position > hit_position or is_exact or not entry:
                size = prompt.stored_size(node)
                if not is_exact and size < self._profile.minimum_tokens and position != hit_position:
                    continue
                if position > hit_position:
                    # A write that is still on its way does not hide one that has landed.
                    ready = (
                        min(readable_at, entry.readable_at) if entry and entry.is_alive(now) else readable_at
                    )
                    stored = size if size > stored else stored
                    entry = shelf[node.digest] = _Entry(stored, ttl, now, ready, is_fast)
                    stored_1h = stored if ttl == ONE_HOUR else stored_1h
                    if below:
                        entry.stack_on(below, now)
                    below = entry
                elif not entry:
                    entry = shelf[node.digest] = _Entry(min(size, read), ttl, now, now, is_fast)
                entry.tokens = size if is_exact else entry.tokens
            entry.used_at = now
            if (
                recorded_read
                and each is not last
                and (recorded_read != read or entry is hit)
                and abs(recorded_read - entry.tokens) <= SAME_ENTRY.of(recorded_read)
            ):
                entry.tokens = recorded_read
        if hit:
            hit.renew(now)
        return Lookup(read, stored - read, stored_1h - read, hit is not None and hit_position == position)
