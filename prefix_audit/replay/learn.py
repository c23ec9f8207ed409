"""Let the capture teach the profile: where a rule is uncertain, keep the one that reproduces most reads."""

from collections import defaultdict

from prefix_audit import tolerances
from prefix_audit.cache.profiles import Learned, Providers
from prefix_audit.replay.destinations import Destination, Destinations
from prefix_audit.replay.run import Traffic, replay


def is_reproduced(predicted: int, recorded: int, total: int) -> bool:
    return abs(predicted - recorded) <= tolerances.REPRODUCED_READ.of(total)


class _Lessons:
    def __init__(self, traffic: Traffic, destinations: Destinations, providers: Providers) -> None:
        self._traffic, self._destinations, self._providers = traffic, destinations, providers
        # Each destination as it has been corrected so far.
        self.corrected = {each: each for each in destinations}

    def _with(self, group: list[Destination], rule: Learned) -> dict[Destination, Destination]:
        return {each: self.corrected[each].having(rule, self._providers) for each in group}

    def _reproduced(self, group: dict[Destination, Destination]) -> int:
        outcomes = replay(self._traffic, [group.get(each) for each in self._destinations])
        return sum(
            is_reproduced(outcome.lookup.read, usage.read, usage.total)
            for turn, outcome in zip(self._traffic.turns, outcomes, strict=True)
            if outcome and (usage := turn.request.usage) and usage.read is not None
        )

    def choose(self, group: list[Destination], rules: list[Learned]) -> None:
        """Adopt the one rule that does better than every other, if there is one."""
        candidates = [self._with(group, rule) for rule in rules]
        scores = list(map(self._reproduced, candidates))
        if scores.count(max(scores)) == 1:
            self.corrected |= candidates[scores.index(max(scores))]


def learn_rules(traffic: Traffic, destinations: Destinations, providers: Providers) -> Destinations:
    lessons = _Lessons(traffic, destinations, providers)
    by_provider: defaultdict[str, list[Destination]] = defaultdict(list)
    for each in lessons.corrected:
        if "routes_share_cache" in each.profile.uncertain:
            by_provider[each.provider].append(each)
    for group in by_provider.values():
        if len({(each.host, each.route) for each in group}) > 1:
            lessons.choose(group, [(("routes_share_cache", shares),) for shares in (True, False)])
    return tuple([lessons.corrected[each] for each in destinations])
