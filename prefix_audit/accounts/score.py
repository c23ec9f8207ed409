"""The stability score: 100 less five weighted terms, each from 0 to 1."""

from functools import lru_cache
from operator import mul, ne

from msgspec import Struct, structs

from prefix_audit import codes
from prefix_audit.accounts.layout import Accounts, Layout
from prefix_audit.cache.prompt import Head, Prompt
from prefix_audit.cache.tree import Node
from prefix_audit.prefix.segments import ATTRIBUTION, HISTORY
from prefix_audit.replay.run import Outcome
from prefix_audit.verdicts.types import Judged

WEIGHTS = (40, 20, 15, 15, 10)


class ScoreTerms(Struct, frozen=True):
    cacheable_churn_ratio: float
    dynamic_prefix_ratio: float
    ordering_instability: float
    role_rewrite_risk: float
    cache_boundary_risk: float

    @property
    def score(self) -> float:
        return (
            100.0
            if self is _STABLE
            else round(100.0 - float(sum(map(mul, WEIGHTS, structs.astuple(self)))), 2)
        )


_STABLE = ScoreTerms(0.0, 0.0, 0.0, 0.0, 0.0)


class Churn(Struct, frozen=True, gc=False):
    # Each changed segment's tokens before and after.
    segments: dict[str, tuple[int, int]]
    tokens: int
    cacheable_tokens: int

    @property
    def ratio(self) -> float:
        return round(self.tokens / max(self.cacheable_tokens, self.tokens, 1), 4)


def measure_churn(judged: Judged, prompt: Prompt, accounts: Accounts, earlier: Layout | None) -> Churn:
    """Appended turns are growth, not churn."""
    cacheable = (
        prompt.total - accounts.live - accounts.fixed_buckets["dynamic_uncacheable"] - accounts.overhead
    )
    changed = {}
    if earlier and earlier is not accounts.layout:
        before, after = earlier.opening, accounts.layout.opening
        for name in {**after, **before}:
            was, now = before.get(name), after.get(name)
            if not (was and now and was.digest == now.digest):
                sizes = [round(leaf.tokens * prompt.scale.fixed) if leaf else 0 for leaf in (was, now)]
                changed[name] = sizes[0], sizes[1]
    tokens = sum(map(max, changed.values()))
    for change in judged.changes if judged.turn.previous else ():
        is_edit = change.is_in_dialogue and change.segment not in changed and change.code != "unknown"
        if is_edit and judged.earlier and codes.CAUSES[change.code].kind != codes.NOISE:
            old = judged.earlier.prompt
            changed[HISTORY] = round(old.tail.dialogue * old.scale.dialogue), accounts.history + accounts.live
            tokens += min(changed[HISTORY][0], old.size(old.end) - change.offset)
            break
    return Churn(changed, tokens, cacheable)


@lru_cache(maxsize=256)
def _ordering(before: Head, after: Head) -> float:
    """The share of the tools in both requests whose rank among them changed."""
    if (moved := after.moved_tools(before)) is not None:
        return sum(moved) / max(len(after.tools), 1)
    old, new = (dict.fromkeys([tool.tool for tool in head.tools]) for head in (before, after))
    kept = list(filter(new.__contains__, old))
    return sum(map(ne, kept, filter(old.__contains__, new))) / max(len(kept), 1)


@lru_cache(maxsize=256)
def _suspects(head: Head) -> list[Node]:
    return [node for node in head.text_nodes() if node.piece.is_dynamic or node.piece.kind == ATTRIBUTION]


def dynamic_nodes(judged: Judged, prompt: Prompt) -> list[Node]:
    """Dynamic system text that the backend keeps. An attribution block that holds still is not dynamic."""
    if not (suspects := _suspects(prompt.head)):
        return suspects
    has_moved = any(change.segment == ATTRIBUTION for change in judged.changes)
    return [node for node in suspects if node.piece.is_dynamic or has_moved]


def score_terms(
    outcome: Outcome, earlier: Outcome | None, churn: Churn, dynamic: list[Node], has_refused_role: bool
) -> ScoreTerms:
    prompt = outcome.prompt
    before = earlier.prompt.head if earlier else prompt.head
    ordering = 0.0 if before.tools is prompt.head.tools else _ordering(before, prompt.head)
    if not (churn.tokens or dynamic or ordering or has_refused_role):
        return _STABLE
    # A cache without markers has one boundary, at the end of tools and system text.
    boundaries = (
        [each.node for each in prompt.breakpoints]
        if outcome.profile.cache == "breakpoints"
        else [prompt.head.node]
    )
    dynamic_ratio = boundary_risk = 0.0
    if dynamic and boundaries:
        first = prompt.position(boundaries[0])
        tokens = sum(node.piece.tokens for node in dynamic if node.depth <= first) * prompt.scale.fixed
        dynamic_ratio = min(1.0, tokens / max(prompt.size(boundaries[0]), 1))
        boundary_risk = sum(prompt.position(node) >= dynamic[0].depth for node in boundaries) / len(
            boundaries
        )
    terms = (dynamic_ratio, ordering, float(has_refused_role), boundary_risk)
    return ScoreTerms(churn.ratio, *(round(term, 4) for term in terms))
