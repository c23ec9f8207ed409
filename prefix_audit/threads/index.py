"""Earlier turns, filed under whatever a later request might know them by."""

from typing import NamedTuple

from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.threads.turn import Turn

_CANDIDATES = 8


class Link(NamedTuple):
    previous: Turn | None = None
    follows_compaction: bool = False
    is_bare_summary_call: bool = False
    is_guessed: bool = False


class TurnIndex:
    """Keeps the latest few under each key. Nothing is found across a declared scope."""

    def __init__(self) -> None:
        self._turns: dict[object, tuple[Turn, ...]] = {}

    def find(self, request: Fingerprint, *key: object) -> tuple[Turn, ...]:
        return self._turns.get((request.scope, key), ())

    def file(self, turn: Turn, *key: object) -> None:
        scoped = turn.request.scope, key
        self._turns[scoped] = (*self._turns.get(scoped, ())[1 - _CANDIDATES :], turn)
