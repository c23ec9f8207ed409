"""Decide whether a request missed, and give the miss its one reason.

Recorded usage outranks the model: it says whether there was a miss, and the model says why.
"""

from collections.abc import Mapping, Sequence

from prefix_audit import codes
from prefix_audit.cache.automatic import served_tokens
from prefix_audit.cache.tree import HEAD, ROOT, Node
from prefix_audit.fingerprints.types import Form
from prefix_audit.prefix.ir import SYSTEM_ROLES
from prefix_audit.prefix.segments import HISTORY
from prefix_audit.threads.turn import Change, Outcome, Turn, Verdict

# A chat template ends a prompt with a few tokens that the next turn need not repeat.
_GENERATION_PROMPT_TOKENS = 16
_UNANCHORED_ERROR = 0.1
_ENTRY_STATES = {"expired": "ttl_expired", "pending": "concurrent_write"}


def _own_prefix(outcome: Outcome) -> int:
    """The most that this request could have read."""
    prompt = outcome.prompt
    if outcome.profile.cache != "breakpoints":
        return served_tokens(outcome.cached.total, True, outcome.profile)
    return prompt.stored_size(prompt.breakpoints[-1].node) if prompt.breakpoints else prompt.size(prompt.end)


def _before_prompt(outcome: Outcome) -> Node:
    """The last node before a request's first prompt."""
    nodes = outcome.prompt.tail.ancestor(256).below(ROOT)
    first = next((node for node in nodes if node.piece.kind == HISTORY), None)
    last = first.parent if first else outcome.prompt.tail
    return outcome.prompt.head.node if last is ROOT else last


def _shareable(outcome: Outcome, read: int) -> int:
    """What a request could have read from a conversation that has another prompt."""
    prompt, opening = outcome.prompt, _before_prompt(outcome)
    marked = [
        prompt.size(node)
        for node, _ in prompt.breakpoints
        if prompt.position(node) <= prompt.position(opening)
    ]
    return marked[-1] if marked and marked[-1] > 1.05 * read else prompt.size(opening)


def _slack(outcome: Outcome, earlier: Outcome, target: int) -> float:
    """How far a recorded read may fall short of the model's figure and still be a hit."""
    profile, scale = outcome.profile, earlier.prompt.scale
    if scale.is_stored_size_exact:
        return profile.reported_within_tokens and _GENERATION_PROMPT_TOKENS
    is_measured = scale.is_anchored and (
        profile.cache != "breakpoints" or earlier.prompt.end in dict(earlier.prompt.breakpoints)
    )
    error = 0 if is_measured or earlier.cached is not earlier.prompt else _UNANCHORED_ERROR * target
    return error + profile.reported_within_tokens + _GENERATION_PROMPT_TOKENS


def _stored_position(outcome: Outcome) -> int:
    prompt = outcome.prompt
    return prompt.position(prompt.breakpoints[-1].node if prompt.breakpoints else prompt.end)


def judge(turn: Turn, outcomes: Mapping[Turn, Outcome], changes: Sequence[Change]) -> Verdict:
    outcome = outcomes[turn]
    compared = turn.compared
    earlier = outcomes.get(compared) if compared else None
    recorded = turn.request.usage.read if turn.request.usage else None
    predicted, own = outcome.lookup.read, _own_prefix(outcome)
    changes = [each for each in changes if earlier and each.position < _stored_position(earlier)]

    # All that it asks for is there, though it may be less than the earlier request stored.
    expected_hit, target, slack = outcome.lookup.is_whole, own, 0.0
    if compared and earlier and not turn.has_other_prompt:
        target = outcome.earlier_size
        if turn.is_bare_summary_call and not changes:
            # It leaves its last turn unmarked on purpose, so the entry before that is all it asks for.
            target = min(target, earlier.earlier_size)
        rounding = 0 if outcome.profile.cache == "breakpoints" or changes else _GENERATION_PROMPT_TOKENS
        expected_hit = predicted >= target - rounding or (
            expected_hit and bool(changes or outcome.profile.cache != "breakpoints")
        )
        target = min(target, own if changes else max(own, outcome.prompt.size(outcome.prompt.end)))
        slack = _slack(outcome, earlier, target)
    is_unseen = bool(changes) and changes[0].code == "unknown"
    expected_hit = is_unseen or (expected_hit and predicted > 0)
    actual_hit = None if recorded is None else recorded > 0 and recorded >= target - slack
    verdict = Verdict(expected_hit, actual_hit, None if is_unseen else predicted)
    if expected_hit if actual_hit is None else actual_hit:
        return verdict

    read = predicted if recorded is None else recorded
    if not (compared and earlier):
        verdict.reason = "cold_start"
        return verdict
    if turn.previous:
        _explain_follow_up(verdict, turn, outcome, earlier, changes, read)
    else:
        _explain_start(verdict, turn, outcome, earlier, changes, read)
    assert verdict.reason
    if verdict.reason != "cold_start":
        is_rewritten = turn.has_other_prompt or (turn.follows_compaction and verdict.reason != "compaction")
        verdict.lost_tokens = max(
            0, (min(target, _shareable(outcome, read)) if is_rewritten else target) - read
        )
    verdict.is_avoidable = codes.is_avoidable(verdict.reason, within_conversation=bool(turn.previous))
    return verdict


def _name(verdict: Verdict, reason: str, first: Change | None, others: Sequence[Change]) -> None:
    verdict.reason, verdict.first_change = reason, first
    verdict.further_causes = tuple(dict.fromkeys(each.code for each in others if each.code != reason))


def _reach(change: Change, outcome: Outcome, earlier: Outcome) -> int:
    """The most that can be read despite a change: a cache without markers also reads the piece's start."""
    is_inside = change.was and outcome.profile.cache != "breakpoints"
    return earlier.prompt.size(change.was) if change.was and is_inside else change.offset


def _explain_start(
    verdict: Verdict, turn: Turn, outcome: Outcome, earlier: Outcome, changes: list[Change], read: int
) -> None:
    # A change that the read went past was served from some other conversation.
    changes = [each for each in changes if read <= 1.02 * _reach(each, outcome, earlier) + 64]
    if turn.has_other_prompt:
        changes = [each for each in changes if not each.is_in_dialogue]
    # With nothing left to read, no change cost anything.
    is_gone = outcome.entry_state in ("expired", "never_stored")
    if changes and not is_gone:
        _name(verdict, changes[0].code, changes[0], changes)
    elif turn.has_other_prompt or (changes and outcome.entry_state == "expired"):
        _name(verdict, "cold_start", None, changes if is_gone else ())
    else:
        _explain_follow_up(verdict, turn, outcome, earlier, changes, read)


def _explain_follow_up(
    verdict: Verdict, turn: Turn, outcome: Outcome, earlier: Outcome, changes: list[Change], read: int
) -> None:
    if turn.follows_compaction:
        in_head = [each for each in changes if each.position < earlier.prompt.head.node.depth]
        first = changes[len(in_head)] if len(changes) > len(in_head) else Change("", turn.request.history_key)
        changes = [*in_head, Change("compaction", first.path, HISTORY, first.position, first.offset)]
    if verdict.actual_hit is not None:
        # The backend evidently ignores an attribution block that the recorded read went past.
        changes = [
            each
            for each in changes
            if each.code != "dynamic_attribution_block" or read <= 1.1 * each.offset + 256
        ]
    if outcome.profile.name != earlier.profile.name:
        _name(verdict, "cold_start", Change("cold_start", "provider"), changes)
    elif outcome.entry_state == "never_stored" and not (verdict.actual_hit is not None and read):
        is_short = outcome.earlier_size < earlier.profile.minimum_tokens or not _own_prefix(outcome)
        _name(verdict, "below_minimum" if is_short else "no_breakpoint", None, changes)
    elif outcome.entry_state == "expired" and not turn.follows_compaction:
        # The prefix was gone already, so a change cost nothing more.
        _name(verdict, "ttl_expired", None, changes)
    elif changes:
        _name(verdict, changes[0].code, changes[0], changes)
    elif verdict.expected_hit or outcome.entry_state == "never_stored":
        # Where the model stored nothing, the recorded read shows a backend that needs no markers.
        verdict.reason, verdict.first_change = _explain_surprise(turn, outcome, earlier, read)
    elif outcome.entry_state == "short_lived":
        _name(verdict, "parameter_changed", Change("parameter_changed", "cache_control.ttl"), ())
    else:
        verdict.reason = _ENTRY_STATES.get(outcome.entry_state) or _explain_mechanics(outcome, earlier)


def _explain_mechanics(outcome: Outcome, earlier: Outcome) -> str:
    """The prefix is intact and was stored, and the model still says that it is not read."""
    if outcome.profile.cache == "breakpoints":
        is_covered = outcome.prompt.breakpoints and _stored_position(outcome) >= _stored_position(earlier)
        return "lookback_exceeded" if is_covered else "no_breakpoint"
    if outcome.earlier_size == 0:
        return "below_minimum"
    if (
        outcome.cache is not earlier.cache
        or outcome.cached.compare(earlier.cached)[0] >= outcome.earlier_size - 16
    ):
        return "evicted"
    # The chat template itself rewrote an earlier turn.
    forms = {node.piece.form for node in earlier.prompt.tail.ancestor(512).below(ROOT)}
    if any(node.piece.role in SYSTEM_ROLES for node in outcome.prompt.tail.below(earlier.prompt.tail)):
        return "system_message_hoisted"
    return "thinking_dropped" if Form.THINKING in forms else "unknown"


def _explain_surprise(turn: Turn, outcome: Outcome, earlier: Outcome, read: int) -> tuple[str, Change | None]:
    """The model expected a hit. Rules that are unverified never predict a miss, but may explain one."""
    assert turn.compared
    request, before, profile = turn.request, turn.compared.request, outcome.profile
    prompt = outcome.prompt
    added = prompt.tail.below(earlier.prompt.tail)
    fell_to_head = read <= 1.1 * prompt.size(prompt.head.node) + profile.block_tokens
    later_system = next(
        (node for node in added if node.piece.role in SYSTEM_ROLES and node.message != HEAD), None
    )
    if later_system and profile.rewrites_later_system and fell_to_head:
        path = f"{request.history_key}[{later_system.message}]"
        return "system_message_hoisted", Change("system_message_hoisted", path, later_system.piece.segment)
    if (
        before.usage
        and before.usage.write == 0 == before.usage.read
        and outcome.earlier_size < 4096
        and not read
    ):
        # The largest documented minimum, for a model whose own is not known for certain.
        return "below_minimum", None
    if profile.follows_claude_rules:
        for (path, value), (_, was) in zip(
            request.settings.unverified_keys, before.settings.unverified_keys, strict=True
        ):
            if value != was:
                return "parameter_changed", Change("parameter_changed", path)
        if request.settings.effort != before.settings.effort:
            return "parameter_changed", Change("parameter_changed", "output_config.effort")
        if request.settings.edits_on_server:
            return "compaction", Change("compaction", "context_management")
        if fell_to_head and any(node.piece.has_image for node in added):
            return "parameter_changed", Change("parameter_changed", "images")
    is_blind = request.omits_system or (prompt.ttl_seconds and None in (request.started, before.started))
    return "unknown" if is_blind else "provider_side", None
