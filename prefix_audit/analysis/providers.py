"""Choose each request's provider profile, and record why."""

from collections import defaultdict
from collections.abc import Sequence

from prefix_audit.analysis.turn import Turn
from prefix_audit.fingerprints.types import Fingerprint
from prefix_audit.models import claude_model
from prefix_audit.prefix.segments import ATTRIBUTION

GIVEN = "given"
# A Claude model with nothing to say where it went. It may well end at Anthropic.
UNKNOWN_DESTINATION = "assumed: the destination is unknown"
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
    head = tools + sum(piece.tokens for piece in request.system)
    counted = head + turn.history.tail.tokens
    # Tools may stand before the block, so the read has to reach well into what follows it.
    if turn.previous and request.usage.read >= 0.97 * earlier.usage.total - 16:
        return True
    if turn.previous:
        return (
            False
            if request.usage.read < request.usage.total * (tools + 0.5 * (head - tools)) / counted
            else None
        )
    return None


def choose_providers(turns: Sequence[Turn], given: str | None) -> None:
    votes: defaultdict[bytes, list[bool]] = defaultdict(list)
    for turn in () if given else turns:
        if not turn.request.provider and (survived := _reads_past_attribution(turn)) is not None:
            votes[turn.request.destination].append(survived)
    for turn in turns:
        turn.provider, turn.provider_reason = (given, GIVEN) if given else _choose(turn.request, votes)


def _choose(request: Fingerprint, votes: dict[bytes, list[bool]]) -> tuple[str, str]:
    if request.provider:
        return request.provider, request.provider_evidence
    fallback = _FALLBACKS.get(request.dialect, "openai-compatible")
    is_claude = request.dialect == "anthropic" and claude_model(request.model)
    evidence = votes.get(request.destination, [])
    if any(evidence):
        return "anthropic" if is_claude else "vllm", "recorded reads survive a changed attribution block"
    if evidence:
        return fallback, "recorded reads fall when the attribution block changes"
    return fallback, UNKNOWN_DESTINATION if is_claude else _ASSUMED
