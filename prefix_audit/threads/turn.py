"""A request, with everything that the analysis learns about it."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from prefix_audit.cache.base import CacheModel, EntryState, Lookup
from prefix_audit.cache.profiles import Profile, Providers
from prefix_audit.cache.prompt import Comparable, Prompt
from prefix_audit.cache.tree import Node
from prefix_audit.cache.view import History
from prefix_audit.fingerprints.types import Fingerprint


class Change(Struct, frozen=True):
    code: str
    path: str
    segment: str | None = None
    # How many of the earlier prompt's pieces come before it, and their tokens.
    position: int = 0
    offset: int = 0
    is_in_dialogue: bool = False
    # The two sides, where the change is to a piece.
    was: Node | None = None
    now: Node | None = None


class Outcome(NamedTuple):
    """How one backend serves one request."""

    prompt: Prompt
    # What the cache holds: the prompt itself, or its token ids.
    cached: Comparable
    cache: CacheModel
    profile: Profile
    lookup: Lookup
    # What had become of the compared request's prefix, and its size.
    entry_state: EntryState
    earlier_size: int


class Verdict(Struct):
    expected_hit: bool
    actual_hit: bool | None
    expected_read: int | None
    reason: str | None = None
    first_change: Change | None = None
    further_causes: tuple[str, ...] = ()
    lost_tokens: int = 0
    is_avoidable: bool = False
    is_conditional: bool = False


class Turn(Struct, eq=False):
    request: Fingerprint
    history: History
    # For a request without a time, that of the one before it in its file.
    time: float
    # The successful request that it continues.
    previous: "Turn | None" = None
    # That request or, for a conversation's first, the closest earlier start.
    compared: "Turn | None" = None
    thread: str = ""
    continued_at: float = float("inf")
    has_other_prompt: bool = False
    follows_compaction: bool = False
    # The summary call of a compaction, where it adds no turn of its own.
    is_bare_summary_call: bool = False
    provider: str = ""
    provider_reason: str = ""
    # Its usage shows that the destination strips the attribution block, whatever its profile says.
    is_attribution_stripped: bool = False
    outcome: Outcome | None = None
    changes: tuple[Change, ...] = ()
    verdict: Verdict | None = None

    def __repr__(self) -> str:
        return f"Turn({self.request.source})"

    def profile(self, providers: Providers, moved_to: Mapping[str, str] | None = None) -> Profile:
        if moved_to and self.provider in moved_to:
            return providers.get(moved_to[self.provider], self.request.model)
        learned = (("attribution", "stripped"),) if self.is_attribution_stripped else ()
        return providers.get(self.provider, self.request.model, learned)

    @property
    def is_whole(self) -> bool:
        """Whether the capture shows all that was sent."""
        return self.request.has_body and not self.request.is_continuation
