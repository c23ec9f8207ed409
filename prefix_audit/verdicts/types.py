"""What is concluded about one request."""

from typing import Literal, NamedTuple

from msgspec import Struct

from prefix_audit.cache.tree import Node
from prefix_audit.codes import MissClass
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.replay.destinations import Destination
from prefix_audit.replay.run import Outcome
from prefix_audit.threads.turn import Turn

# The request's bytes, the provider's stated reason, the client's last action, or counts, times and route.
Evidence = Literal["request", "provider", "event", "usage"]
ReadStop = Literal["nothing", "head", "history"]
Side = Literal["client", "gateway"]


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


class Explanation(NamedTuple):
    code: str
    evidence: Evidence
    change: Change | None = None
    trigger: str | None = None
    is_likely: bool = False


class Verdict(Struct, frozen=True, gc=False):
    expected_hit: bool
    actual_hit: bool | None
    expected_read: int | None
    # The rest is for a miss.
    reason: str | None = None
    miss_class: MissClass | None = None
    evidence: Evidence | None = None
    trigger: str | None = None
    # The evidence makes the reason probable, and does not prove it.
    is_likely: bool = False
    first_change: Change | None = None
    further_causes: tuple[str, ...] = ()
    lost_tokens: int = 0
    read_stopped: ReadStop | None = None
    introduced_by: Side | None = None

    @property
    def is_avoidable(self) -> bool:
        return self.miss_class in ("avoidable", "conditional")

    @property
    def is_conditional(self) -> bool:
        return self.miss_class == "conditional"


class Judged(Struct, frozen=True, eq=False, gc=False):
    """A turn, with what each stage found about it."""

    turn: Turn
    request: Fingerprint
    destination: Destination
    outcome: Outcome | None
    # The outcome of the turn that it is compared with.
    earlier: Outcome | None
    # Whether both are known byte for byte, so that `changes` lists all that differs.
    is_comparable: bool
    changes: tuple[Change, ...]
    # None for a request that failed, or of which too little is known.
    verdict: Verdict | None

    @property
    def whole(self) -> Outcome | None:
        """The outcome, where its prompt is the request's real one."""
        return self.outcome if self.turn.is_whole else None
