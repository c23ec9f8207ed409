"""Decide whether a request read all that it should have. Recorded usage outranks the model."""

from collections.abc import Sequence

from msgspec import Struct

from prefix_audit import tolerances
from prefix_audit.cache.automatic import served_tokens
from prefix_audit.cache.tree import ROOT, Node
from prefix_audit.prefix.segments import HISTORY
from prefix_audit.replay.run import Outcome
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.types import Change

# How far into a history its first prompt is looked for.
_LONGEST_OPENING = 256
# Where the block is not known, a read that is the whole prefix rounded down to one of these is a hit.
_LARGE_BLOCKS = (256, 512, 1024)


class HitOrMiss(Struct, frozen=True, gc=False):
    expected_hit: bool
    actual_hit: bool | None
    expected_read: int | None
    # What a hit would have read.
    target: int

    @property
    def is_hit(self) -> bool:
        return self.expected_hit if self.actual_hit is None else self.actual_hit


def own_prefix(outcome: Outcome) -> int:
    """The most that this request could have read."""
    prompt = outcome.prompt
    if outcome.profile.cache != "breakpoints":
        return served_tokens(outcome.cached.total, True, outcome.profile)
    return prompt.stored_size(prompt.breakpoints[-1].node) if prompt.breakpoints else prompt.size(prompt.end)


def _before_prompt(outcome: Outcome) -> Node:
    """The last node before a request's first prompt."""
    nodes = outcome.prompt.tail.ancestor(_LONGEST_OPENING).below(ROOT)
    first = next((node for node in nodes if node.piece.kind == HISTORY), None)
    last = first.parent if first else outcome.prompt.tail
    return outcome.prompt.head.node if last is ROOT else last


def shareable(outcome: Outcome, read: int) -> int:
    """What a request could have read from a conversation that has another prompt."""
    prompt, opening = outcome.prompt, _before_prompt(outcome)
    marked = [
        prompt.size(each.node)
        for each in prompt.breakpoints
        if prompt.position(each.node) <= prompt.position(opening)
    ]
    is_unread = marked and marked[-1] > read + tolerances.SAME_MARKER.of(read)
    return marked[-1] if is_unread else prompt.size(opening)


def _slack(outcome: Outcome, earlier: Outcome, target: int) -> float:
    """How far a recorded read may fall short of the model's figure and still be a hit."""
    profile, scale, few = outcome.profile, earlier.prompt.scale, tolerances.FEW_TOKENS.of(target)
    if scale.is_stored_size_exact:
        return few
    is_measured = scale.is_anchored and (
        profile.cache != "breakpoints"
        or any(each.node is earlier.prompt.end for each in earlier.prompt.breakpoints)
    )
    is_exact = is_measured or earlier.cached is not earlier.prompt
    return (
        few + profile.reported_within_tokens + (0 if is_exact else tolerances.ESTIMATED_OFFSET.share * target)
    )


def _was_inflated(turn: Turn, outcome: Outcome, earlier: Outcome, is_appended: bool) -> bool:
    """Whether the earlier total holds more than one prompt, as it does after a server tool has run."""
    usage = turn.compared.request.usage if turn.compared else None
    return bool(usage and (usage.has_several_passes or (is_appended and earlier.total > outcome.total)))


def read_against(
    turn: Turn, outcome: Outcome, earlier: Outcome | None, changes: Sequence[Change], is_comparable: bool
) -> HitOrMiss:
    usage, predicted, own = turn.request.usage, outcome.lookup.read, own_prefix(outcome)
    recorded = usage.read if usage else None
    # All that it asks for is there, though it may be less than the earlier request stored.
    expected_hit, target, slack = outcome.lookup.is_whole, own, 0.0
    is_predictable = not (changes and changes[0].code == "unknown")
    if turn.compared and earlier and not turn.has_other_prompt:
        target, has_markers = outcome.earlier_size, outcome.profile.cache == "breakpoints"
        if turn.is_bare_summary_call and not changes:
            # It leaves its last turn unmarked on purpose, so the entry before that is all it asks for.
            target = min(target, earlier.earlier_size)
        rounding = 0 if has_markers or changes else tolerances.FEW_TOKENS.tokens
        expected_hit = predicted >= target - rounding or (expected_hit and bool(changes or not has_markers))
        is_appended = is_comparable and not changes
        target = min(target, max(own, outcome.prompt.size(outcome.prompt.end)) if is_appended else own)
        slack = _slack(outcome, earlier, target)
        if _was_inflated(turn, outcome, earlier, is_appended):
            # Its size is unknown: take it from this request's bytes or, without them, from this read.
            target = min(
                target, outcome.prompt.size(earlier.prompt.end) if is_appended else recorded or target
            )
            slack = tolerances.ESTIMATED_OFFSET.of(target)
            is_predictable = is_predictable and is_comparable
        if not is_comparable and (turn.is_whole or turn.compared.is_whole):
            # Their paths in the tree are unrelated, so the model has nothing to predict from.
            is_predictable = False
    if not changes and "block_tokens" in outcome.profile.uncertain and outcome.profile.cache == "prefix":
        slack = max([slack, *(target % each for each in _LARGE_BLOCKS if recorded == target - target % each)])
    ends_at_edge = earlier and 0 <= earlier.total - target < tolerances.FEW_TOKENS.tokens
    if ends_at_edge and not changes and outcome.profile.cache == "prefix":
        # The last few tokens, which the next turn need not repeat, can take a whole block with them.
        slack = max(slack, outcome.profile.block_tokens)
    actual_hit = None if recorded is None else recorded > 0 and recorded >= target - slack
    if is_predictable:
        return HitOrMiss(expected_hit and predicted > 0, actual_hit, predicted, target)
    is_lost = not is_comparable and (bool(changes) or outcome.entry_state != "alive")
    return HitOrMiss(not is_lost, actual_hit, None, target)
