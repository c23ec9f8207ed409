"""Earlier turns, filed under whatever a later request might know them by."""

from msgspec import Struct

from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.threads.turn import Turn

MOST_CANDIDATES = 8


class Link(Struct, frozen=True, gc=False):
    previous: Turn | None = None
    follows_compaction: bool = False
    is_bare_summary_call: bool = False
    is_guessed: bool = False


class TurnIndex:
    """Keeps the latest few under each key. Nothing is found across a declared scope."""

    def __init__(self) -> None:
        self._turns: dict[object, tuple[Turn, ...]] = {}

    def find(self, request: Fingerprint, *key: object) -> tuple[Turn, ...]:
        return self._turns.get((request.scope, *key), ())

    def file(self, turn: Turn, *key: object) -> None:
        scoped = turn.request.scope, *key
        earlier = self._turns.get(scoped)
        self._turns[scoped] = (*earlier[1 - MOST_CANDIDATES :], turn) if earlier else (turn,)
