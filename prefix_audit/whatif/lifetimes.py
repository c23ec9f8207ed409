"""Five minutes against an hour, for main threads and for subagents."""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter

from prefix_audit.cache.view import Fixes
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import FIVE_MINUTES, ONE_HOUR
from prefix_audit.replay.destinations import Destination
from prefix_audit.verdicts.remedies import marker_name
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.fixes import Fix

# The share of a group's requests, the latest ones, that shows what is set today. So does the last
# session, if it began later.
_LATEST_SHARE = 0.1
# By who bills the request. Bedrock lists the hour for Claude 4.5 and later.
_OLDEST_WITH_AN_HOUR = {"aws": (4, 5)}
_LIFETIMES = {FIVE_MINUTES: ("5m", "5-minute"), ONE_HOUR: ("1h", "1-hour")}
_FOR_ALL = {FIVE_MINUTES: "FORCE_PROMPT_CACHING_5M=1", ONE_HOUR: "ENABLE_PROMPT_CACHING_1H=1"}
# By whether the requests are subagents': the end of the fix's name and title, and Claude Code's setting.
_GROUPS = {
    None: ("", "", ""),
    False: ("_main", " for main threads", "promptCacheTtl"),
    True: ("_subagents", " for subagents", "subagentPromptCacheTtl"),
}
# Requests with the lifetimes of their first and last markers.
_Marked = list[tuple[Judged, tuple[int, int]]]


def _how(example: Judged, ttl: int, setting: str) -> str:
    value = _LIFETIMES[ttl][0]
    if not example.request.is_claude_code:
        return f'Give each `{marker_name(example)}` marker "ttl": "{value}".'
    return f'Set "{setting}": "{value}" in settings.json.' if setting else f"Set {_FOR_ALL[ttl]}."


def _latest(marked: _Marked) -> _Marked:
    last = marked[-1][0].request.session
    session_start = next(place for place, (each, _) in enumerate(marked) if each.request.session == last)
    return marked[max(session_start, len(marked) - max(1, int(len(marked) * _LATEST_SHARE))) :]


def _group_fixes(marked: _Marked, for_subagents: bool | None, *, is_advised: bool) -> Iterator[Fix]:
    suffix, whose, setting = _GROUPS[for_subagents]
    latest = _latest(marked)
    for ttl, (short, long) in _LIFETIMES.items():
        if any(ttls != (ttl, ttl) for _, ttls in marked):
            yield Fix(
                f"ttl_{short}{suffix}",
                f"Use the {long} TTL{whose}",
                _how(marked[-1][0], ttl, setting),
                Fixes(ttl_seconds=ttl),
                ("ttl_expired",) if ttl == ONE_HOUR else (),
                is_always_tried=ttl == FIVE_MINUTES,
                is_sum_of_others=not is_advised,
                for_subagents=for_subagents,
                setting=f"ttl{suffix}",
                is_already_on=all(ttls == (ttl, ttl) for _, ttls in latest),
            )


def lifetime_fixes(judged: Sequence[Judged]) -> Iterator[Fix]:
    @cache
    def honours_lifetimes(destination: Destination) -> bool:
        claude, profile = claude_model(destination.model), destination.profile
        oldest = _OLDEST_WITH_AN_HOUR.get(profile.price_source, (0, 0))
        return profile.follows_claude_rules and claude is not None and claude.version >= oldest

    marked = [
        (each, (marks[0].ttl_seconds, marks[-1].ttl_seconds))
        for each in sorted(judged, key=attrgetter("turn.index"))
        if each.outcome and (marks := each.outcome.prompt.breakpoints) and honours_lifetimes(each.destination)
    ]
    groups = {
        flag: [each for each in marked if each[0].request.is_subagent == flag] for flag in (False, True)
    }
    is_split = all(groups.values())
    if marked:
        yield from _group_fixes(marked, None, is_advised=not is_split)
    for flag, its in groups.items() if is_split else ():
        yield from _group_fixes(its, flag, is_advised=True)
