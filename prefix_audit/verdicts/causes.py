"""Give a miss its one reason. Each rule is tried in turn, the surest evidence first."""

from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.cache.tree import HEAD, ROOT
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.dialects import own_path
from prefix_audit.fingerprints.types import Form
from prefix_audit.prefix.ir import SYSTEM_ROLES
from prefix_audit.prefix.segments import ATTRIBUTION, HISTORY
from prefix_audit.replay.destinations import attribution_of
from prefix_audit.replay.run import Outcome
from prefix_audit.stated_reasons import STATED_REASONS
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.events import USUALLY_REBUILDS, likely_cause
from prefix_audit.verdicts.hits import HitOrMiss, own_prefix, shareable
from prefix_audit.verdicts.types import Change, Evidence, Explanation, ReadStop

# The largest documented minimum, for a model whose own is not known for certain.
_LARGEST_MINIMUM = 4096
# A log that stamps the end of an exchange makes a pause look longer by up to this.
_LONGEST_REPLY_SECONDS = 300
# How far into a history thinking is looked for.
_THINKING_WINDOW = 512
_HIDES_CHANGES = frozenset(
    {BlindSpot.SYSTEM_PROMPT, BlindSpot.KEY_ORDER, BlindSpot.MARKERS, BlindSpot.TRUNCATED_STRINGS}
)


class Miss(Struct, frozen=True):
    turn: Turn
    compared: Turn
    outcome: Outcome
    earlier: Outcome
    is_comparable: bool
    changes: Sequence[Change]
    reading: HitOrMiss
    # The recorded read or, failing that, the predicted one.
    read: int
    has_moved: bool
    # Whether no request to this destination and model ever wrote or read anything.
    is_never_cached: bool
    # Older builds of an engine keep the attribution block, and no read has shown that this one does not.
    may_keep_attribution: bool

    @property
    def is_recorded(self) -> bool:
        return self.reading.actual_hit is not None

    @property
    def shares_cache(self) -> bool:
        """That routes share a cache may be no more than assumed, and a recorded miss outweighs that."""
        is_assumed = "routes_share_cache" in self.outcome.profile.uncertain
        return self.outcome.shares_cache and not (is_assumed and self.is_recorded)

    @property
    def evidence(self) -> Evidence:
        return "request" if self.is_comparable else "usage"

    @property
    def read_stopped(self) -> ReadStop:
        prompt = self.earlier.prompt
        # Without the bytes, all that the conversation's first request held may be tools and system text.
        head = prompt.head.node if self.compared.is_whole else prompt.tail.ancestor(1)
        if self.compared.is_whole:
            is_in_head = self.read <= prompt.size(head) + tolerances.ANCHORED_OFFSET.of(self.read)
        else:
            is_in_head = self.read < prompt.size(head) - tolerances.FEW_TOKENS.of(self.read)
        return "nothing" if not self.read else "head" if is_in_head else "history"


def stored_position(outcome: Outcome) -> int:
    prompt = outcome.prompt
    return prompt.position(prompt.breakpoints[-1].node if prompt.breakpoints else prompt.end)


def _reach(change: Change, miss: Miss) -> int:
    """The most that can be read despite a change: a cache without markers also reads the piece's start."""
    is_inside = change.was and miss.outcome.profile.cache != "breakpoints"
    return miss.earlier.prompt.size(change.was) if change.was and is_inside else change.offset


def _never_cached(miss: Miss) -> Explanation | None:
    earlier, request = miss.earlier, miss.compared.request
    is_marked = request.head_markers or request.history_markers or request.settings.request_marker_ttl
    # Claude Code asks for caching unless it is told not to.
    is_asked = is_marked if miss.compared.is_whole else request.is_claude_code
    # Where writes go unreported, a change is reason enough for a read of nothing.
    is_shown = (request.usage and request.usage.write == 0) or (
        miss.reading.expected_hit and not miss.changes
    )
    is_long = miss.outcome.earlier_size >= max(_LARGEST_MINIMUM, earlier.profile.minimum_tokens)
    if miss.is_never_cached and is_asked and is_shown and is_long and earlier.profile.cache == "breakpoints":
        return Explanation("never_cached", "usage", is_likely=not miss.compared.is_whole)
    return None


def _stated(miss: Miss) -> Explanation | None:
    if not (miss.is_recorded and (stated := STATED_REASONS.get(miss.turn.request.stated_reason))):
        return None
    # The request itself may show which of the things that the provider means it was.
    if seen := next((each for each in miss.changes if each.code in stated.codes), None):
        return Explanation(seen.code, "provider", seen)
    path = own_path(stated.path, miss.turn.request.dialect)
    return Explanation(stated.codes[0], "provider", Change(stated.codes[0], path))


def _never_stored(miss: Miss) -> Explanation | None:
    outcome = miss.outcome
    if outcome.entry_state != "never_stored" or (miss.is_recorded and miss.read):
        return None
    minimum = max(miss.earlier.profile.minimum_tokens, 0 if miss.compared.is_whole else _LARGEST_MINIMUM)
    if outcome.earlier_size < minimum or not own_prefix(outcome):
        return Explanation("below_minimum", miss.evidence)
    return Explanation("no_breakpoint", miss.evidence, is_likely=not miss.compared.is_whole)


def _truncated(miss: Miss) -> Explanation | None:
    is_cut = miss.outcome.lookup.shortfall == "context_truncated"
    return Explanation("context_truncated", miss.evidence) if is_cut else None


def _expired(miss: Miss) -> Explanation | None:
    """The prefix was gone already, so a change cost nothing more."""
    if miss.outcome.entry_state != "expired" or miss.turn.follows_compaction:
        return None
    prompt, pause = miss.earlier.prompt, miss.turn.time - miss.compared.time
    lifetime = prompt.last_marker_ttl or prompt.ttl_seconds or 0
    is_stamped_late = BlindSpot.START_TIME in miss.turn.request.blind_spots
    return Explanation(
        "ttl_expired", "usage", is_likely=is_stamped_late and pause < lifetime + _LONGEST_REPLY_SECONDS
    )


def _moved(miss: Miss) -> Explanation | None:
    """A move outranks a change, unless the read shows that the new route held all up to that change."""
    first = next(iter(miss.changes), None)
    if not miss.has_moved or miss.shares_cache or (first and first.code in ("model_changed", "compaction")):
        return None
    if first and miss.read and miss.read >= first.offset - tolerances.ANCHORED_OFFSET.of(first.offset):
        is_elsewhere = miss.outcome.profile.name != miss.earlier.profile.name
        # A backend that ignores the attribution block reads up to it too, if only the tools were shared.
        if first.code != "dynamic_attribution_block" and not is_elsewhere:
            return None
    return Explanation("route_changed", "usage", Change("route_changed", "route"))


def _changed(miss: Miss) -> Explanation | None:
    if not miss.changes:
        return None
    first = miss.changes[0]
    if first.code == "compaction" and not miss.is_comparable:
        return Explanation(first.code, "event", first, "compaction")
    return Explanation(first.code, miss.evidence, first)


def _mechanics(miss: Miss) -> Explanation | None:
    """The prefix is intact and was stored, and the model still says that it is not read."""
    outcome, earlier = miss.outcome, miss.earlier
    if miss.reading.expected_hit or outcome.entry_state == "never_stored":
        return None
    if outcome.entry_state == "pending":
        return Explanation("concurrent_write", "usage")
    if outcome.lookup.shortfall:
        return Explanation(outcome.lookup.shortfall, miss.evidence)
    if not miss.is_comparable:
        return None
    if outcome.profile.cache == "breakpoints":
        is_covered = outcome.prompt.breakpoints and stored_position(outcome) >= stored_position(earlier)
        return Explanation("lookback_exceeded" if is_covered else "no_breakpoint", "request")
    if outcome.earlier_size == 0:
        return Explanation("below_minimum", "request")
    intact = outcome.earlier_size - tolerances.FEW_TOKENS.tokens
    if not outcome.shares_cache or outcome.cached.compare(earlier.cached)[0] >= intact:
        return Explanation("evicted", "usage")
    # The chat template itself rewrote an earlier turn.
    if any(node.piece.role in SYSTEM_ROLES for node in outcome.prompt.tail.below(earlier.prompt.tail)):
        return Explanation("system_message_hoisted", "request")
    forms = {node.piece.form for node in earlier.prompt.tail.ancestor(_THINKING_WINDOW).below(ROOT)}
    return Explanation("thinking_dropped" if Form.THINKING in forms else "unknown", "request")


def _parameter(path: str) -> Explanation:
    return Explanation("parameter_changed", "request", Change("parameter_changed", path))


def _unverified(miss: Miss) -> Explanation | None:
    """Rules without a source or a recording never predict a miss, but may explain one."""
    request, before, profile, prompt = (
        miss.turn.request,
        miss.compared.request,
        miss.outcome.profile,
        miss.outcome.prompt,
    )
    was_not_stored = before.usage and before.usage.write == 0 == before.usage.read
    if was_not_stored and miss.outcome.earlier_size < _LARGEST_MINIMUM and not miss.read:
        return Explanation("below_minimum", "usage")
    if not miss.is_comparable:
        return None
    if miss.outcome.entry_state == "short_lived":
        return _parameter("cache_control.ttl")
    added, head = prompt.tail.below(miss.earlier.prompt.tail), prompt.size(prompt.head.node)
    fell_to_head = miss.read <= head + tolerances.ESTIMATED_OFFSET.share * head + profile.block_tokens
    if miss.may_keep_attribution and fell_to_head and attribution_of(request) != attribution_of(before):
        change = Change("dynamic_attribution_block", own_path("system", request.dialect), ATTRIBUTION)
        return Explanation(change.code, "request", change, is_likely=True)
    later_system = next(
        (node for node in added if node.piece.role in SYSTEM_ROLES and node.message != HEAD), None
    )
    if later_system and profile.rewrites_later_system and fell_to_head:
        path = f"{request.history_key}[{later_system.message}]"
        change = Change("system_message_hoisted", path, later_system.piece.segment)
        return Explanation(change.code, "request", change)
    if not profile.follows_claude_rules:
        return None
    earlier_keys = dict(before.settings.unverified_keys)
    for path, value in request.settings.unverified_keys:
        if value != earlier_keys.get(path):
            return _parameter(path)
    if request.settings.effort != before.settings.effort:
        return _parameter(request.settings.effort_path)
    if request.settings.edits_on_server:
        return Explanation("compaction", "request", Change("compaction", "context_management"))
    return _parameter("images") if fell_to_head and any(node.piece.has_image for node in added) else None


def _client_event(miss: Miss) -> Explanation | None:
    # Where the predecessor is only a guess, so is any difference from it.
    if miss.is_comparable or miss.turn.is_link_guessed:
        return None
    return likely_cause(miss.turn, miss.compared, miss.outcome, miss.earlier, miss.read_stopped)


_RULES: tuple[Callable[[Miss], Explanation | None], ...] = (
    _never_cached,
    _stated,
    _truncated,
    _never_stored,
    _expired,
    _moved,
    _changed,
    _mechanics,
    _unverified,
    _client_event,
)


def _unexplained(miss: Miss) -> Explanation:
    request, before = miss.turn.request, miss.compared.request
    is_untimed = miss.outcome.prompt.ttl_seconds and None in (request.started, before.started)
    is_blind = not miss.is_comparable or is_untimed or request.blind_spots & _HIDES_CHANGES
    hides_route = request.gateway and not request.route
    return Explanation("unknown" if is_blind or hides_route else "provider_side", "usage")


def _with_compaction(miss: Miss) -> list[Change]:
    in_head = [
        each
        for each in miss.changes
        if each.position < miss.earlier.prompt.head.node.depth or not each.segment
    ]
    rest = [each for each in miss.changes if each not in in_head]
    first = rest[0] if rest else Change("", miss.turn.request.history_key)
    compaction = Change(
        "compaction", first.path, HISTORY if miss.is_comparable else None, first.position, first.offset
    )
    return [*in_head, compaction] if miss.is_comparable else [compaction, *in_head]


def _explain_follow_up(miss: Miss) -> tuple[Explanation, list[str]]:
    changes = [
        each
        for each in (_with_compaction(miss) if miss.turn.follows_compaction else miss.changes)
        # The backend evidently ignores an attribution block that the recorded read went past.
        if each.code != "dynamic_attribution_block"
        or not miss.is_recorded
        or miss.read <= each.offset + tolerances.ESTIMATED_OFFSET.of(each.offset)
    ]
    miss = structs.replace(miss, changes=changes)
    cause = next(filter(None, (rule(miss) for rule in _RULES)), None) or _unexplained(miss)
    further = [*(each.code for each in changes), *filter(None, [miss.outcome.lookup.shortfall])]
    if cause.evidence == "provider" and _expired(miss):
        further.append("ttl_expired")
    elif (
        cause.code in ("ttl_expired", "route_changed")
        and (event := _client_event(miss))
        and event.trigger in USUALLY_REBUILDS
    ):
        further.append(event.code)
    return cause, further


def _fell_short_of_opening(miss: Miss) -> bool:
    opening = shareable(miss.outcome, miss.read)
    return miss.read < opening - tolerances.ESTIMATED_OFFSET.of(opening)


def _explain_start(miss: Miss) -> tuple[Explanation, list[str]]:
    turn, outcome = miss.turn, miss.outcome
    if turn.has_other_prompt and outcome.profile.cache == "breakpoints" and not outcome.prompt.breakpoints:
        # It asked to read nothing, so no difference from another conversation cost anything.
        return Explanation("cold_start", "request"), []
    # A change that the read went past was served from some other conversation.
    changes = [
        each
        for each in miss.changes
        if miss.read <= (reach := _reach(each, miss)) + tolerances.ANCHORED_OFFSET.of(reach)
        if not (turn.has_other_prompt and each.is_in_dialogue)
    ]
    # With nothing left to read, no change cost anything.
    is_gone = outcome.entry_state in ("expired", "never_stored") or (
        miss.has_moved and not (outcome.shares_cache if miss.read else miss.shares_cache)
    )
    further = [each.code for each in changes]
    if changes and not is_gone:
        return Explanation(changes[0].code, "request", changes[0]), further
    if outcome.lookup.shortfall == "no_checkpoint" and not is_gone and _fell_short_of_opening(miss):
        return Explanation("no_checkpoint", miss.evidence), further
    if turn.has_other_prompt or miss.has_moved or (changes and outcome.entry_state == "expired"):
        return Explanation("cold_start", miss.evidence), further if is_gone else []
    return _explain_follow_up(structs.replace(miss, changes=changes))


def explain(miss: Miss) -> tuple[Explanation, tuple[str, ...]]:
    """The reason, and the other causes that would each have cost a miss too."""
    cause, further = (_explain_follow_up if miss.turn.previous else _explain_start)(miss)
    return cause, tuple(code for code in dict.fromkeys(further) if code != cause.code)
