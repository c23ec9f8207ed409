"""Replay requests in time order against their backends' caches, across all conversations."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from msgspec import Struct, structs

from prefix_audit.cache.base import CacheModel, EntryState, Lookup
from prefix_audit.cache.models import new_cache
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Breakpoint, Comparable, Prompt
from prefix_audit.cache.tree import Node, Tree
from prefix_audit.cache.view import Fixes, View
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.ingest.arrival import Sent
from prefix_audit.replay.anchors import anchor, scale_like, usage_scale
from prefix_audit.replay.destinations import Destination
from prefix_audit.replay.paths import Paths
from prefix_audit.threads.turn import Turn

NO_FIXES = Fixes()
_NOT_SERVED = Lookup(0)

# A turn whose destination is None is left out of the replay.
SomeDestinations = Sequence[Destination | None]


class Traffic(Struct, frozen=True, eq=False, dict=True):
    turns: tuple[Turn, ...]
    paths: Paths
    tree: Tree
    # The tools that any whole request's history calls.
    called_tools: frozenset[str]
    # By turn index, the token ids of the requests that a chat template can render.
    render: Callable[[SomeDestinations, Fixes], Mapping[int, Comparable]]

    @cached_property
    def readable_at(self) -> list[float]:
        """When each response began. A request that holds the reply proves that it had begun by then."""
        times = [max(turn.time, turn.request.answered or 0) for turn in self.turns]
        for turn in self.turns:
            if turn.previous and turn.time < times[turn.previous.index]:
                times[turn.previous.index] = turn.time
        return times


class Laid(Struct, frozen=True, eq=False, gc=False):
    """A request as its backend lays it out."""

    prompt: Prompt
    # What the cache holds: the prompt itself, or its token ids.
    cached: Comparable
    total: int
    # Corrects the sizes of entries, never this request's own prediction.
    recorded_read: int | None


class Outcome(Struct, frozen=True, eq=False, gc=False):
    """How one backend serves one request."""

    prompt: Prompt
    cached: Comparable
    profile: Profile
    lookup: Lookup
    # What had become of the compared request's prefix, its size, and whether it lay in this cache.
    entry_state: EntryState
    earlier_size: int
    shares_cache: bool
    total: int


Outcomes = tuple[Outcome | None, ...]


def _can_move_on(request: Fingerprint, profile: Profile) -> bool:
    return not (request.has_body or profile.context_tokens)


def _moved_on(earlier: Prompt, tail: Node) -> Prompt:
    """A view leaves unseen pieces as they are, so only the tail and its marker have to move."""
    marks = earlier.breakpoints
    marks = marks and (*marks[:-1], Breakpoint(tail, marks[-1].ttl_seconds))
    return structs.replace(earlier, tail=tail, breakpoints=marks)


class _Prompts:
    def __init__(self, tree: Tree, fixes: Fixes) -> None:
        self._view = cache(lambda profile, model: View(tree, profile, model, fixes))
        # Requests that are known by their usage share a few stand-ins.
        self._first: dict[tuple[Destination, Fingerprint], Prompt] = {}

    def of(self, path: Sent, destination: Destination) -> Prompt:
        request, profile = path.request, destination.profile
        can_move_on = _can_move_on(request, profile)
        if can_move_on and (first := self._first.get((destination, request))):
            return _moved_on(first, path.history.tail)
        prompt: Prompt = self._view(profile, destination.model).prompt(request, path.history)
        if can_move_on:
            self._first[destination, request] = structs.replace(prompt)
        return prompt


def lay_out(traffic: Traffic, destinations: SomeDestinations) -> list[Laid | None]:
    """The requests as they were, with their sizes anchored to the recorded usage."""
    prompts, rendered = _Prompts(traffic.tree, NO_FIXES), traffic.render(destinations, NO_FIXES)
    laid: list[Laid | None] = []
    for turn, path, destination in zip(traffic.turns, traffic.paths, destinations, strict=True):
        if not (path and destination):
            laid.append(None)
            continue
        request, profile, prompt = turn.request, destination.profile, prompts.of(path, destination)
        usage, previous, tokens = request.usage, turn.previous, rendered.get(turn.index)
        if usage and not turn.is_whole:
            prompt.scale = usage_scale(prompt, usage, profile)
            laid.append(Laid(prompt, prompt, usage.total, usage.read))
            continue
        is_alike = previous and previous.is_whole and previous.request.model == request.model
        earlier = laid[previous.index] if previous and is_alike else None
        known_total = tokens.total if tokens else None
        prompt.scale = anchor(prompt, request, earlier.prompt if earlier else None, known_total, profile)
        cached = tokens or prompt
        laid.append(Laid(prompt, cached, cached.total, usage.read if usage else None))
    return laid


def _lasting(prompt: Prompt, ttl_seconds: int) -> Prompt:
    marks = prompt.breakpoints
    if not marks or marks[0].ttl_seconds == marks[-1].ttl_seconds == ttl_seconds:
        return prompt
    return structs.replace(prompt, breakpoints=tuple([Breakpoint(each.node, ttl_seconds) for each in marks]))


def lay_out_again(
    traffic: Traffic, destinations: SomeDestinations, fixes: Fixes, real: Outcomes
) -> list[Laid | None]:
    """The requests as fixes or other backends would have them, at the scale of the real ones."""
    prompts, rendered = _Prompts(traffic.tree, fixes), traffic.render(destinations, fixes)
    is_laid_alike = structs.replace(fixes, ttl_seconds=0) == NO_FIXES
    laid: list[Laid | None] = []
    for turn, path, destination, was in zip(traffic.turns, traffic.paths, destinations, real, strict=True):
        if not (path and destination and was):
            laid.append(None)
            continue
        usage, profile, prompt = turn.request.usage, destination.profile, was.prompt
        is_as_it_was = is_laid_alike and profile is was.profile and path is not turn.client_side
        if not is_as_it_was:
            prompt = prompts.of(path, destination)
            prompt.scale = scale_like(prompt, was.prompt)
        # Only Anthropic's markers choose their own lifetime.
        if fixes.ttl_seconds and profile.follows_claude_rules:
            prompt = _lasting(prompt, fixes.ttl_seconds)
        read = usage.read if usage and prompt.head.node is was.prompt.head.node else None
        cached = rendered.get(turn.index) or prompt
        laid.append(Laid(prompt, cached, was.total if is_as_it_was else cached.total, read))
    return laid


def _caches() -> Callable[[Destination, bool], CacheModel]:
    """Each destination's cache, for prompts or for their token ids."""
    models: dict[object, CacheModel] = {}

    @cache
    def model_of(destination: Destination, holds_token_ids: bool) -> CacheModel:
        key = destination.cache, holds_token_ids
        return models.get(key) or models.setdefault(key, new_cache(destination.profile))

    return model_of


def serve(
    traffic: Traffic,
    destinations: SomeDestinations,
    laid: Sequence[Laid | None],
    *,
    explains: bool = True,
) -> Outcomes:
    """Only a verdict needs what `explains` adds: what had become of the compared request's prefix."""
    model_of, outcomes, used = _caches(), list[Outcome | None](), dict[int, CacheModel]()
    for turn, destination, each, ready in zip(
        traffic.turns, destinations, laid, traffic.readable_at, strict=True
    ):
        if not (each and destination):
            outcomes.append(None)
            continue
        cached = each.cached
        model = used[turn.index] = model_of(destination, cached is not each.prompt)
        state: EntryState = "never_stored"
        size, shares_cache, compared = 0, True, turn.compared
        if explains and compared and (earlier := outcomes[compared.index]):
            shares_cache = used[compared.index] is model
            later = cached if shares_cache else earlier.cached
            state, size = used[compared.index].entry_state(earlier.cached, compared.time, later, turn.time)
        lookup = (
            _NOT_SERVED
            if turn.request.has_failed
            else model.use(cached, turn.time, ready, each.recorded_read)
        )
        outcomes.append(
            Outcome(each.prompt, cached, destination.profile, lookup, state, size, shares_cache, each.total)
        )
    return tuple(outcomes)


def replay(traffic: Traffic, destinations: SomeDestinations) -> Outcomes:
    return serve(traffic, destinations, lay_out(traffic, destinations))


def replay_with(
    fixes: Fixes, traffic: Traffic, destinations: SomeDestinations, real: Outcomes, *, explains: bool = True
) -> Outcomes:
    return serve(traffic, destinations, lay_out_again(traffic, destinations, fixes, real), explains=explains)
