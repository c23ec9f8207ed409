"""Replay requests in time order against a backend's cache, across all conversations."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from prefix_audit.cache.base import CacheModel, EntryState, Lookup
from prefix_audit.cache.models import new_cache
from prefix_audit.cache.profiles import Profile, Providers
from prefix_audit.cache.prompt import Comparable, Prompt
from prefix_audit.cache.tree import Tree
from prefix_audit.cache.view import Fixes, View
from prefix_audit.captures.exchange import Source
from prefix_audit.replay.anchors import anchor
from prefix_audit.threads.turn import Outcome, Turn


class Replay:
    """One pass over the traffic: as it was, or with fixes, or on other providers."""

    def __init__(
        self,
        tree: Tree,
        providers: Providers,
        fixes: Fixes,
        moved_to: Mapping[str, str],
        token_prompts: Mapping[Source, Comparable],
    ) -> None:
        self._tree, self._providers, self._fixes = tree, providers, fixes
        self._moved_to, self._token_prompts = moved_to, token_prompts
        self._views: dict[Profile, View] = {}
        self._caches: dict[object, CacheModel] = {}
        self.outcomes: dict[Turn, Outcome] = {}

    def run(self, turns: Sequence[Turn]) -> dict[Turn, Outcome]:
        for turn in turns:
            if turn.is_whole:
                self.outcomes[turn] = self._serve(turn)
        return self.outcomes

    def _prompt(self, turn: Turn, profile: Profile, known_total: int | None) -> Prompt:
        request = turn.request
        if profile not in self._views:
            self._views[profile] = View(self._tree, profile, request.model, self._fixes)
        prompt = self._views[profile].prompt(request, turn.history)
        if turn.outcome:
            # A what-if keeps the scale that usage gave the real request.
            real = turn.outcome.prompt
            is_same = (
                real.breakpoints
                and prompt.breakpoints
                and real.breakpoints[-1].node is prompt.breakpoints[-1].node
            )
            prompt.scale = (
                real.scale
                if is_same
                else structs.replace(real.scale, correction=0, is_stored_size_exact=False)
            )
        else:
            earlier = self.outcomes.get(turn.previous) if turn.previous else None
            is_alike = earlier and turn.previous and turn.previous.request.model == request.model
            prompt.scale = anchor(
                prompt, request, earlier.prompt if earlier and is_alike else None, known_total, profile
            )
        return prompt

    def _serve(self, turn: Turn) -> Outcome:
        request = turn.request
        profile = turn.profile(self._providers, self._moved_to)
        tokens = self._token_prompts.get(request.source)
        prompt = self._prompt(turn, profile, tokens.total if tokens else None)
        # Each local server has a cache of its own; a hosted provider is one, whatever proxy leads to it.
        key = profile, request.destination if profile.is_local else b"", tokens is None
        cache = self._caches.get(key) or self._caches.setdefault(key, new_cache(profile))
        cached = tokens or prompt
        entry_state: EntryState = "never_stored"
        earlier_size = 0
        if turn.compared and (earlier := self.outcomes.get(turn.compared)):
            later = cached if earlier.cache is cache else earlier.cached
            entry_state, earlier_size = earlier.cache.entry_state(
                earlier.cached, turn.compared.time, later, turn.time
            )
        lookup = Lookup(0)
        if not request.has_failed:
            recorded = request.usage.read if request.usage and not turn.outcome else None
            # A request that holds this one's reply proves that the response had begun by then.
            readable_at = max(turn.time, min(request.answered or turn.time, turn.continued_at))
            lookup = cache.use(cached, turn.time, readable_at, recorded)
        return Outcome(prompt, cached, cache, profile, lookup, entry_state, earlier_size)
