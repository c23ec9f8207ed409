"""Choose the cache that each request goes to and its provider profile, and record why."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from operator import eq

from msgspec import Struct, structs

from prefix_audit import tolerances
from prefix_audit.cache.profiles import Learned, Profile, Providers
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import FIVE_MINUTES
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.threads.by_usage import stored_tokens
from prefix_audit.threads.turn import Turn

GIVEN = "given"
# A Claude model with nothing to say where it went. It may well end at Anthropic.
UNKNOWN_DESTINATION = "assumed: the destination is unknown"
_SURVIVES = "recorded reads survive a changed attribution block"
_ASSUMED = "assumed from the request's dialect"
_FALLBACKS = {"anthropic": "anthropic-compatible", "": "anthropic-compatible", "converse": "bedrock"}


class Destination(Struct, frozen=True, eq=False):
    """Where a request went. Requests that went to the same place with the same model share one."""

    provider: str
    reason: str
    model: str
    host: bytes
    route: str | None
    # What the capture's usage showed, laid over the provider's table.
    learned: Learned
    profile: Profile

    @property
    def place(self) -> tuple[bytes, str | None]:
        return self.host, self.route

    @property
    def cache(self) -> object:
        """A hosted provider has one cache, whatever leads to it, unless its routes are known not to share."""
        is_split = not self.profile.routes_share_cache
        return self.profile, is_split and self.place

    def having(self, learned: Learned, providers: Providers) -> "Destination":
        learned = tuple((dict(self.learned) | dict(learned)).items())
        return structs.replace(
            self, learned=learned, profile=providers.get(self.provider, self.model, learned)
        )

    def moved_to(self, provider: str, providers: Providers) -> "Destination":
        """The same model and routes at another provider."""
        routes = tuple(each for each in self.learned if each[0] == "routes_share_cache")
        return structs.replace(self, provider=provider, learned=()).having(routes, providers)


Destinations = tuple[Destination, ...]


def attribution_of(request: Fingerprint) -> bytes:
    return next((piece.content for piece in request.system if piece.kind == ATTRIBUTION), b"")


def reads_past_attribution(turn: Turn) -> bool | None:
    """Whether the recorded read survived a changed attribution block; None where this turn cannot tell."""
    request, earlier = turn.request, turn.compared.request if turn.compared else None
    if not (earlier and turn.is_whole and request.usage and earlier.usage and request.usage.read is not None):
        return None
    if attribution_of(request) == attribution_of(earlier):
        return None
    tools = sum(tool.tokens for tool in request.tools if not tool.is_deferred)
    system = sum(piece.tokens for piece in request.system)
    # Tools may stand before the block, so a read has to reach well into what follows it.
    past_block = (
        request.usage.total * (tools + system / 2) / max(1, tools + system + turn.history.tail.tokens)
    )
    stored = stored_tokens(request.usage)
    if request.usage.read > past_block:
        # A start that is read whole may only be a rerun of an earlier one.
        return True if turn.previous or request.usage.read < stored - tolerances.FEW_TOKENS.tokens else None
    rest = (
        [piece.wire for piece in (*each.tools, *each.system) if piece.kind != ATTRIBUTION]
        for each in (request, earlier)
    )
    is_in_time = turn.compared is not None and turn.time - turn.compared.time < FIVE_MINUTES
    was_stored = earlier.usage.write or earlier.usage.read
    return False if is_in_time and was_stored and request.model == earlier.model and eq(*rest) else None


def _destination(
    providers: Providers,
    has_own_routes: bool,
    provider: str,
    reason: str,
    model: str,
    host: bytes,
    route: str | None,
) -> Destination:
    learned: Learned = (
        (("attribution", "stripped"),) if reason == _SURVIVES and provider != "anthropic" else ()
    )
    learned += (("routes_share_cache", False),) * has_own_routes
    return Destination(provider, reason, model, host, route, learned, providers.get(provider, model, learned))


def choose_destinations(
    turns: Sequence[Turn], providers: Providers, given: str | None, *, has_own_routes: bool
) -> Destinations:
    """`has_own_routes` is the user's word that each route has a cache of its own."""
    votes: defaultdict[bytes, Counter[bool]] = defaultdict(Counter)
    for turn in () if given else turns:
        if not turn.request.provider and (survived := reads_past_attribution(turn)) is not None:
            votes[turn.request.destination][survived] += 1
    made = cache(partial(_destination, providers, has_own_routes))
    return tuple(
        [
            made(
                *((given, GIVEN) if given else _choose(each, votes)), each.model, each.destination, each.route
            )
            for each in (turn.request for turn in turns)
        ]
    )


def _choose(request: Fingerprint, votes: dict[bytes, Counter[bool]]) -> tuple[str, str]:
    if request.provider:
        return request.provider, request.provider_evidence
    fallback = _FALLBACKS.get(request.dialect, "openai-compatible")
    is_claude = request.dialect == "anthropic" and claude_model(request.model)
    evidence = votes[request.destination]
    if evidence and evidence[True] >= evidence[False]:
        return "anthropic" if is_claude else fallback, _SURVIVES
    if evidence:
        return fallback, "recorded reads fall when the attribution block changes"
    return fallback, UNKNOWN_DESTINATION if is_claude else _ASSUMED
