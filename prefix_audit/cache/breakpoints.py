"""A cache that writes at marked blocks and looks a few positions back from each for an earlier write."""

from collections.abc import Iterator

from msgspec import Struct

from prefix_audit.cache.base import EntryState, Lookup
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Prompt
from prefix_audit.cache.tree import ROOT, Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.prefix.ir import ONE_HOUR


class _Entry(Struct, eq=False):
    tokens: int
    ttl_seconds: int
    used_at: float
    readable_at: float
    # Entries written on top of this one. Using one renews this one too, which is checked on demand.
    extensions: list["_Entry"] = []

    def is_alive(self, now: float) -> bool:
        unchecked, visited = [self], []
        while unchecked:
            entry = unchecked.pop()
            if now - entry.used_at <= self.ttl_seconds:
                self.used_at = entry.used_at
                return True
            visited.append(entry)
            unchecked += entry.extensions
        for entry in visited:
            if entry.ttl_seconds <= self.ttl_seconds:
                entry.extensions = []
        return False


class BreakpointCache:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._entries: dict[object, _Entry] = {}

    def entry_state(
        self, earlier: Prompt, used_at: float, prompt: Prompt, now: float
    ) -> tuple[EntryState, int]:
        entry = self._entries.get(earlier.key(earlier.breakpoints[-1].node)) if earlier.breakpoints else None
        if not entry:
            return "never_stored", earlier.size(
                earlier.breakpoints[-1].node if earlier.breakpoints else earlier.end
            )
        if not entry.is_alive(now):
            return "expired", entry.tokens
        if entry.readable_at > now:
            return "pending", entry.tokens
        is_outlived = self._is_outlived(entry, prompt, earlier.position(earlier.breakpoints[-1].node))
        return "short_lived" if is_outlived else "alive", entry.tokens

    def _is_outlived(self, entry: _Entry, prompt: Prompt, position: int) -> bool:
        """A 5-minute hit is discarded when a 1-hour marker after it has to be written."""
        return (
            entry.ttl_seconds < ONE_HOUR
            and self._profile.follows_claude_rules
            and any(ttl == ONE_HOUR and prompt.position(node) > position for node, ttl in prompt.breakpoints)
        )

    def _window(self, prompt: Prompt, marked: Node) -> Iterator[Node]:
        positions = 0
        for node in prompt.back_from(marked):
            yield node
            piece = node.piece
            is_in_run = piece.form in (Form.CALL, Form.RESULT) and node.parent is not ROOT
            is_in_run = is_in_run and self._profile.merges_tool_runs and node.parent.piece.form == piece.form
            positions += piece.opens_block and not is_in_run
            if positions == self._profile.lookback:
                return

    def _find(self, prompt: Prompt, now: float) -> tuple[_Entry | None, int]:
        for marked, _ in reversed(prompt.breakpoints):
            for node in self._window(prompt, marked):
                entry = self._entries.get(prompt.key(node))
                if entry and entry.readable_at <= now and entry.is_alive(now):
                    position = prompt.position(node)
                    if not self._is_outlived(entry, prompt, position):
                        return entry, position
        return None, 0

    def use(self, prompt: Prompt, now: float, readable_at: float, recorded_read: int | None) -> Lookup:
        hit, hit_position = self._find(prompt, now)
        read = stored = stored_1h = hit.tokens if hit else 0
        below = hit
        for node, ttl in prompt.breakpoints:
            size, key = prompt.stored_size(node), prompt.key(node)
            is_last = node is prompt.breakpoints[-1].node
            is_exact = is_last and prompt.scale.is_stored_size_exact
            if size < self._profile.minimum_tokens and not is_exact and prompt.position(node) != hit_position:
                continue
            entry = self._entries.get(key)
            if prompt.position(node) > hit_position:
                # A write that is still on its way does not hide one that has landed.
                ready = min(readable_at, entry.readable_at) if entry and entry.is_alive(now) else readable_at
                entry = self._entries[key] = _Entry(max(size, stored), ttl, now, ready)
                stored, stored_1h = entry.tokens, entry.tokens if ttl == ONE_HOUR else stored_1h
                if below:
                    below.extensions.append(entry)
                below = entry
            elif not entry:
                entry = self._entries[key] = _Entry(min(size, read), ttl, now, now)
            entry.used_at = now
            if is_exact:
                entry.tokens = size
            elif recorded_read and not is_last and abs(recorded_read - entry.tokens) <= 0.03 * recorded_read:
                entry.tokens = recorded_read if entry is hit or recorded_read != read else entry.tokens
        if hit:
            hit.used_at = now
        is_whole = bool(hit) and hit_position == prompt.position(prompt.breakpoints[-1].node)
        return Lookup(read, stored - read, stored_1h - read, is_whole)
