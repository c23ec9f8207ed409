"""Say whether the client or the gateway introduced a miss, where both sides of the gateway were captured."""

from functools import cache

from prefix_audit.cache.tree import Tree
from prefix_audit.cache.view import View
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.replay.run import NO_FIXES
from prefix_audit.verdicts.changes import changes_between
from prefix_audit.verdicts.types import Judged, Side

_NEED_MARKERS = ("no_breakpoint", "lookback_exceeded", "ttl_expired")


def _asked_for(request: Fingerprint) -> int:
    """More markers, or longer lifetimes, give a larger figure."""
    markers = (*request.head_markers, *request.history_markers)
    return sum(marker.ttl_seconds for marker in markers) + request.settings.request_marker_ttl


class Sides:
    def __init__(self, tree: Tree) -> None:
        self._view = cache(lambda profile, model: View(tree, profile, model, NO_FIXES))

    def introduced_by(self, judged: Judged) -> Side | None:
        turn, verdict = judged.turn, judged.verdict
        if not (turn.client_side and verdict and verdict.reason) or verdict.miss_class == "unexplained":
            return None
        if verdict.reason == "route_changed":
            return "gateway"
        if not turn.compared or verdict.reason == "cold_start":
            return "client"
        if not turn.compared.client_side:
            return None
        sides = turn.compared.client_side, turn.client_side
        if verdict.reason in _NEED_MARKERS:
            is_weakened = _asked_for(sides[0].request) > _asked_for(turn.compared.request)
            return "gateway" if is_weakened else "client"
        if not (verdict.first_change and verdict.evidence == "request") or verdict.reason == "compaction":
            return None if verdict.reason == "never_cached" else "client"
        profile = judged.destination.profile
        before, after = (
            self._view(profile, each.request.model).prompt(each.request, each.history) for each in sides
        )
        changes = changes_between(before, after, turn.client_side.request.history_key)
        is_own = any(
            each.code == verdict.reason or each.segment == verdict.first_change.segment for each in changes
        )
        return "client" if is_own else "gateway"
