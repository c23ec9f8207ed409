"""Let the capture teach the profile.

Where a rule is uncertain and the recorded reads surprise the model, the other values are tried on a sample
of conversations. One is adopted only on clear evidence, and only if the whole capture bears it out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import gcd

from prefix_audit.cache.profiles import Learned, Profile, Providers
from prefix_audit.replay.destinations import Destinations, attribution_of
from prefix_audit.replay.run import Outcomes, Traffic, replay
from prefix_audit.replay.sample import Sample
from prefix_audit.replay.weighing import Weighing, is_surprise, weigh
from prefix_audit.threads.turn import Turn

_LIFETIMES = (300, 600, 1800, 3600, 86_400)
_BLOCKS = range(16, 4097, 16)
# Three unrelated numbers have a common divisor of 16 or more about once in 500 times.
_READS_TO_SHOW_A_BLOCK = 3
_SHARED: Learned = (("routes_share_cache", True),)
_SEPARATE: Learned = (("routes_share_cache", False),)


def _block_sizes(turns: Sequence[Turn], profile: Profile) -> list[int]:
    """Every read is a whole number of blocks. The smallest size comes first, and wins a tie."""
    if profile.cache != "prefix" or "block_tokens" not in profile.uncertain:
        return []
    reads = {usage.read for turn in turns if (usage := turn.request.usage) and usage.read}
    common = gcd(*reads) if len(reads) >= _READS_TO_SHOW_A_BLOCK else profile.block_tokens
    return [each for each in _BLOCKS if common % each == 0] if common != profile.block_tokens else []


def _lifetimes(turns: Sequence[Turn], profile: Profile) -> list[int]:
    """The smallest change comes first, and wins a tie."""
    pause = max((turn.time - turn.compared.time for turn in turns if turn.compared), default=0)
    assumed = profile.ttl_seconds or _LIFETIMES[-1] + 1
    shorter = [each for each in reversed(_LIFETIMES) if each < min(assumed, pause)]
    return [*shorter, *(each for each in _LIFETIMES if assumed < min(each, pause))]


def _alternatives(turns: Sequence[Turn], profile: Profile, has_routes: bool) -> Iterator[Learned]:
    """The values of uncertain fields that could matter to these requests."""
    requests = [turn.request for turn in turns]
    has_attribution = len(set(map(attribution_of, requests))) > 1
    has_writes = any(each.usage and each.usage.write for each in requests)
    values: dict[str, Sequence[object]] = {
        "routes_share_cache": [False] * has_routes,
        "attribution": ["stripped" if profile.attribution == "kept" else "kept"] * has_attribution,
        "tools_first": [not profile.tools_first] * any(each.tools and each.system for each in requests),
        "cache": ["prefix"] if profile.cache == "breakpoints" else ["breakpoints"] * has_writes,
        "ttl_seconds": _lifetimes(turns, profile),
    }
    for field in profile.uncertain:
        for value in values.get(field, ()):
            if value != getattr(profile, field):
                yield ((field, value),)


def _is_enough(evidence: Weighing, rules: Learned) -> bool:
    # A move explains a recorded miss in any case, so separate routes need not rule chance out.
    return evidence.is_clear or (_SEPARATE[0] in rules and evidence.is_ahead)


def _best(weighed: dict[Learned, Weighing]) -> Learned:
    clear = (rule for rule, evidence in weighed.items() if _is_enough(evidence, rule))
    return max(clear, key=lambda rule: weighed[rule].lead, default=())


def _upheld(learned: Learned, on_whole: Weighing) -> Learned:
    """A sample leaves out requests that filled the cache, so the whole capture has the last word."""
    if _is_enough(on_whole, learned):
        return learned
    # These may move no read far enough to count as a win.
    slight = tuple(
        each for each in learned if each[0] in ("block_tokens", "context_tokens") or each in _SHARED
    )
    return () if slight == learned and on_whole.is_refuted else slight


def _from_reads(sample: Sample, turns: Sequence[Turn], has_routes: bool) -> Learned:
    learned: Learned = ()
    while True:
        profile = sample.profile(learned)
        rules = _alternatives(sample.turns, profile, has_routes) if sample.has_surprise(learned) else ()
        if not (best := _best({rule: sample.weigh(learned, learned + rule) for rule in rules})):
            break
        learned += best
    blocks = ((("block_tokens", each),) for each in _block_sizes(turns, profile))
    learned += _best({rule: sample.weigh(learned, learned + rule, exactly=True) for rule in blocks})
    # Routes that are known to share a cache no longer explain a miss.
    is_open = has_routes and "routes_share_cache" in profile.uncertain
    if is_open and sample.weigh(learned + _SEPARATE, learned).is_clear:
        learned += _SHARED
    return learned


def _raised_context(turns: Sequence[Turn], outcomes: Outcomes, profile: Profile) -> Learned:
    """An engine's total is what it kept, so a total past the default context shows a larger one."""
    if not (profile.context_tokens and "context_tokens" in profile.uncertain):
        return ()
    sizes = {
        turn: (usage.total, outcome.prompt.counted_total)
        for turn in turns
        if (usage := turn.request.usage) and (outcome := outcomes[turn.index])
        if not turn.request.settings.context_tokens
    }
    largest = max((kept for kept, _ in sizes.values()), default=0)
    if largest <= profile.context_tokens:
        return ()
    steps = ((sizes[turn.previous], now) for turn, now in sizes.items() if turn.previous in sizes)
    if not any(kept <= was_kept and sent > was_sent for (was_kept, was_sent), (kept, sent) in steps):
        # No total stood still while its request grew, so nothing was cut.
        largest = max(map(max, sizes.values()))
    return (("context_tokens", 1 << (largest - 1).bit_length()),)


def _lessons(
    traffic: Traffic, destinations: Destinations, outcomes: Outcomes, providers: Providers, turns: list[Turn]
) -> Learned:
    places = {destinations[turn.index] for turn in turns}
    profile = destinations[turns[0].index].profile
    has_routes = "routes_share_cache" in profile.uncertain and len({each.place for each in places}) > 1
    if not (has_routes or set(profile.uncertain) - {"routes_share_cache"}):
        return ()
    telling = [turn for turn in turns if is_surprise(turn, outcomes[turn.index])]
    if has_routes:
        telling += [
            turn
            for turn in turns
            if turn.previous and destinations[turn.previous.index].place != destinations[turn.index].place
        ]
    learned = _raised_context(turns, outcomes, profile)
    if not (telling or _block_sizes(turns, profile)):
        return learned
    sample = Sample(traffic, destinations, providers, turns, telling or turns)
    return learned + _from_reads(sample, turns, has_routes)


def learn_rules(
    traffic: Traffic, destinations: Destinations, outcomes: Outcomes, providers: Providers
) -> tuple[Destinations, Outcomes]:
    """Each model at each provider has caches of its own, and learns on its own."""
    groups: defaultdict[tuple[str, str], list[Turn]] = defaultdict(list)
    for turn, each in zip(traffic.turns, destinations, strict=True):
        groups[each.provider, each.model].append(turn)
    lessons = {
        key: learned
        for key, turns in groups.items()
        if (learned := _lessons(traffic, destinations, outcomes, providers, turns))
    }
    while lessons:
        corrected = {
            each: each.having(lessons[each.provider, each.model], providers)
            for each in set(destinations)
            if (each.provider, each.model) in lessons
        }
        taught = tuple([corrected.get(each, each) for each in destinations])
        again = replay(traffic, taught)
        upheld = {
            key: kept
            for key, learned in lessons.items()
            if (kept := _upheld(learned, weigh(groups[key], outcomes, again)))
        }
        if upheld == lessons:
            return taught, again
        lessons = upheld
    return destinations, outcomes
