"""Choose each request's provider profile, and record why."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import eq

from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import FIVE_MINUTES
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.threads.turn import Turn

GIVEN = "given"
# A Claude model with nothing to say where it went. It may well end at Anthropic.
UNKNOWN_DESTINATION = "assumed: the destination is unknown"
_SURVIVES = "recorded reads survive a changed attribution block"
_ASSUMED = "assumed from the request's dialect"
_FALLBACKS = {"anthropic": "anthropic-compatible", "": "anthropic-compatible", "converse": "bedrock"}


def attribution_of(request: Fingerprint) -> bytes:
    return next((piece.content for piece in request.system if piece.kind == ATTRIBUTION), b"")


def _reads_past_attribution(turn: Turn) -> bool | None:
    """Whether the recorded read survived a changed attribution block; None where this turn cannot tell."""
    request, earlier = turn.request, turn.compared.request if turn.compared else None
    if not (earlier and request.usage and earlier.usage and request.usage.read is not None):
        return None
    if attribution_of(request) == attribution_of(earlier):
        return None
    tools = sum(tool.tokens for tool in request.tools if not tool.is_deferred)
    system = sum(piece.tokens for piece in request.system)
    # Tools may stand before the block, so a read has to reach well into what follows it.
    past_block = (
        request.usage.total * (tools + system / 2) / max(1, tools + system + turn.history.tail.tokens)
    )
    stored = request.usage.read + request.usage.write if request.usage.write else request.usage.total
    if request.usage.read > past_block:
        # A start that is read whole may only be a rerun of an earlier one.
        return True if turn.previous or request.usage.read < stored - 16 else None
    rest = (
        [piece.wire for piece in (*each.tools, *each.system) if piece.kind != ATTRIBUTION]
        for each in (request, earlier)
    )
    is_in_time = turn.compared is not None and turn.time - turn.compared.time < FIVE_MINUTES
    was_stored = earlier.usage.write or earlier.usage.read
    return False if is_in_time and was_stored and request.model == earlier.model and eq(*rest) else None


def choose_providers(turns: Sequence[Turn], given: str | None) -> None:
    votes: defaultdict[bytes, Counter[bool]] = defaultdict(Counter)
    for turn in () if given else turns:
        if not turn.request.provider and (survived := _reads_past_attribution(turn)) is not None:
            votes[turn.request.destination][survived] += 1
    for turn in turns:
        turn.provider, turn.provider_reason = (given, GIVEN) if given else _choose(turn.request, votes)
        turn.is_attribution_stripped = turn.provider_reason == _SURVIVES and turn.provider != "anthropic"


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
