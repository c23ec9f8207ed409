"""A few conversations, cut out of the traffic so that rules can be tried on them cheaply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter

from msgspec import structs

from prefix_audit.cache.profiles import Learned, Profile, Providers
from prefix_audit.cache.prompt import Comparable
from prefix_audit.cache.view import Fixes
from prefix_audit.replay.destinations import Destination, Destinations
from prefix_audit.replay.run import Outcomes, SomeDestinations, Traffic, replay
from prefix_audit.replay.weighing import Weighing, is_surprise, weigh
from prefix_audit.threads.turn import Turn

_MOST_TURNS = 200
# How many turns come with each telling one, to fill the cache and to show how the backend usually behaves.
_TURNS_BEFORE, _TURNS_AFTER = 6, 3


def _walk(turn: Turn | None, step: Callable[[Turn], Turn | None], steps: int) -> Iterator[Turn]:
    while turn and steps >= 0:
        yield turn
        turn, steps = step(turn), steps - 1


def _around(telling: Sequence[Turn], turns: Sequence[Turn]) -> Sequence[Turn]:
    if len(turns) <= _MOST_TURNS:
        return turns
    following, chosen = {turn.previous: turn for turn in turns}, set[Turn]()
    for turn in telling:
        chosen.update(
            _walk(turn, attrgetter("compared"), _TURNS_BEFORE), _walk(turn, following.get, _TURNS_AFTER)
        )
        if len(chosen) >= _MOST_TURNS:
            break
    return [turn for turn in turns if turn in chosen]


class Sample:
    def __init__(
        self,
        traffic: Traffic,
        destinations: Destinations,
        providers: Providers,
        turns: Sequence[Turn],
        telling: Sequence[Turn],
    ) -> None:
        self._whole, self._providers, self._chosen = traffic, providers, _around(telling, turns)
        renumbered: dict[Turn | None, Turn] = {}
        for index, turn in enumerate(self._chosen):
            previous, compared = renumbered.get(turn.previous), renumbered.get(turn.compared)
            renumbered[turn] = structs.replace(turn, index=index, previous=previous, compared=compared)
        self.turns = tuple(renumbered.values())
        paths = tuple([traffic.paths[turn.index] for turn in self._chosen])
        self._traffic = structs.replace(traffic, turns=self.turns, paths=paths, render=self._render)
        self._destinations = [destinations[turn.index] for turn in self._chosen]
        self._rendered: dict[str, Mapping[int, Comparable]] = {}
        self._outcomes = cache(self._replay)

    def profile(self, learned: Learned) -> Profile:
        return self._destinations[0].having(learned, self._providers).profile

    def has_surprise(self, learned: Learned) -> bool:
        return any(map(is_surprise, self.turns, self._outcomes(learned)))

    def weigh(self, old: Learned, new: Learned, *, exactly: bool = False) -> Weighing:
        return weigh(self.turns, self._outcomes(old), self._outcomes(new), exactly=exactly)

    def _replay(self, learned: Learned) -> Outcomes:
        taught = {each: each.having(learned, self._providers) for each in set(self._destinations)}
        return replay(self._traffic, [taught[each] for each in self._destinations])

    def _render(self, destinations: SomeDestinations, fixes: Fixes) -> Mapping[int, Comparable]:
        """Rendering reads the files again, and only the attribution rule changes what it gives."""
        attribution = destinations[0].profile.attribution if destinations[0] else ""
        if attribution not in self._rendered:
            among_all: list[Destination | None] = [None] * len(self._whole.turns)
            for turn, destination in zip(self._chosen, destinations, strict=True):
                among_all[turn.index] = destination
            rendered = self._whole.render(among_all, fixes)
            self._rendered[attribution] = {
                index: rendered[turn.index]
                for index, turn in enumerate(self._chosen)
                if turn.index in rendered
            }
        return self._rendered[attribution]
