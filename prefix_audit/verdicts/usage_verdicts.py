"""Judge a request of which the capture holds only the usage, as transcripts do."""

from prefix_audit import codes
from prefix_audit.cache.profiles import Profile
from prefix_audit.dialects.usage import Usage
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.threads.turn import Change, Turn, Verdict

# How many turns back the last write, and so the lifetime of the prefix, is looked for.
_LONGEST_RUN_OF_READS = 20


def _stored(usage: Usage) -> int:
    return (
        (usage.read or 0) + usage.write
        if usage.write is not None and (usage.read or usage.write)
        else usage.total
    )


def _ttl_seconds(turn: Turn | None, profile: Profile) -> int | None:
    for _ in range(_LONGEST_RUN_OF_READS):
        if not turn or (turn.request.usage and turn.request.usage.write):
            break
        turn = turn.previous
    return ONE_HOUR if turn and turn.request.usage and turn.request.usage.write_1h else profile.ttl_seconds


def _known_causes(turn: Turn, previous: Turn, profile: Profile) -> list[Change]:
    request, before, ttl = turn.request, previous.request, _ttl_seconds(previous, profile)
    causes = {
        Change("compaction", "messages"): turn.follows_compaction,
        Change("ttl_expired", ""): ttl and turn.time - previous.time > ttl,
        Change("model_changed", "model"): request.model != before.model,
        Change("below_minimum", ""): before.usage and before.usage.total < profile.minimum_tokens,
        Change("system_changed", "client_version"): request.client_version != before.client_version,
    }
    return [cause for cause, holds in causes.items() if holds]


def judge_by_usage(turn: Turn, profile: Profile) -> Verdict | None:
    usage, previous = turn.request.usage, turn.previous
    if not usage or usage.read is None or turn.request.is_continuation:
        return None
    before = previous.request.usage if previous else None
    if not (previous and before):
        is_hit = usage.read > 0 and usage.read >= _stored(usage)
        return Verdict(False, is_hit, None, None if is_hit else "cold_start")
    causes = _known_causes(turn, previous, profile)
    target = min(_stored(before), _stored(usage))
    if before.has_several_passes:
        # Its figures add up several prompts, of which at least the first read is still there.
        target = min(target, usage.read or target)
    is_hit = usage.read > 0 and usage.read >= target - profile.reported_within_tokens
    verdict = Verdict(not causes, is_hit, None if causes or before.has_several_passes else _stored(before))
    if not is_hit:
        verdict.reason = causes[0].code if causes else "unknown"
        verdict.first_change = causes[0] if causes and causes[0].path else None
        verdict.further_causes = tuple(cause.code for cause in causes[1:])
        verdict.lost_tokens = target - usage.read
        verdict.is_avoidable = codes.is_avoidable(verdict.reason, within_conversation=True)
    return verdict
