"""Say whether the client or the gateway introduced a miss, where both sides of the gateway were captured."""

from functools import cache

from prefix_audit.cache.tree import Tree
from prefix_audit.cache.view import View
from prefix_audit.codes import CAUSES, NOISE
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.replay.run import NO_FIXES
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.changes import changes_between
from prefix_audit.verdicts.types import Judged, Side

_NEED_MARKERS = ("no_breakpoint", "lookback_exceeded", "ttl_expired")


def _lifetimes(request: Fingerprint) -> list[int]:
    markers = (*request.head_markers, *request.history_markers)
    return [*(each.ttl_seconds for each in markers), *filter(None, [request.settings.request_marker_ttl])]


def _is_weakened(earlier: Turn, reason: str, turn: Turn) -> bool:
    """Whether the markers that the client set would have prevented the miss."""
    if reason == "ttl_expired":
        asked = max(_lifetimes(earlier.client_side.request), default=0) if earlier.client_side else 0
        return asked > turn.time - earlier.time and 0 < max(_lifetimes(earlier.request), default=0) < asked
    return any(
        each.client_side and len(_lifetimes(each.client_side.request)) > len(_lifetimes(each.request))
        for each in (earlier, turn)
    )


class Sides:
    def __init__(self, tree: Tree) -> None:
        self._view = cache(lambda profile, model: View(tree, profile, model, NO_FIXES))

    def introduced_by(self, judged: Judged) -> Side | None:
        turn, verdict = judged.turn, judged.verdict
        if not (turn.client_side and verdict and verdict.reason) or verdict.miss_class == "unexplained":
            return None
        if verdict.reason == "route_changed":
            sent = turn.compared and turn.compared.client_side
            has_left = sent and sent.request.destination != turn.client_side.request.destination
            return "client" if has_left else "gateway"
        if not turn.compared or verdict.reason == "cold_start":
            return "client"
        if not turn.compared.client_side:
            return None
        sides = turn.compared.client_side, turn.client_side
        if verdict.reason == "never_cached":
            # The markers were sent on, so the fault lies beyond both sides.
            return None
        if verdict.reason in _NEED_MARKERS:
            return "gateway" if _is_weakened(turn.compared, verdict.reason, turn) else "client"
        if not (verdict.first_change and verdict.evidence == "request") or verdict.reason == "compaction":
            return "client"
        profile = judged.destination.profile
        before, after = (
            self._view(profile, each.request.model).prompt(each.request, each.history) for each in sides
        )
        changes = changes_between(before, after, turn.client_side.request.history_key)
        # Noise, such as the order of tools, is the client's only if it made the same noise.
        is_edit = CAUSES[verdict.reason].kind != NOISE
        is_own = any(
            each.code == verdict.reason
            or (is_edit and CAUSES[each.code].kind != NOISE and each.segment == verdict.first_change.segment)
            for each in changes
        )
        return "client" if is_own else "gateway"
