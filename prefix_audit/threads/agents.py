"""Tell kinds of agent apart, so that a subagent or a title call is never taken for a broken main thread."""

from functools import lru_cache

from prefix_audit.fingerprints.types import Fingerprint, Piece
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import ATTRIBUTION, BUILTIN

MAIN, SIDE_CALL = "main", "side call"
_DELEGATING_TOOLS = frozenset({"Agent", "Task"})


@lru_cache(maxsize=1024)
def _stabilized(pieces: tuple[Piece, ...] | frozenset[Piece]) -> bytes:
    """What some tools or system text come to when stabilized."""
    canonical = [piece.canonical for piece in pieces if piece.kind != ATTRIBUTION]
    return digest(*(sorted(canonical) if isinstance(pieces, frozenset) else canonical))


def setup_of(request: Fingerprint) -> tuple[bytes, bytes]:
    return _stabilized(request.tools.members), _stabilized(request.system)


@lru_cache(maxsize=1024)
def _role(tools: frozenset[Piece], system: tuple[Piece, ...]) -> tuple[str, bytes]:
    """With the first words of the system prompt, which tell one agent from another."""
    text = [piece for piece in system if piece.kind != ATTRIBUTION]
    is_claude_code = len(text) < len(system) or any(piece.kind == BUILTIN for piece in text)
    if is_claude_code and not _DELEGATING_TOOLS.isdisjoint([tool.tool for tool in tools]):
        return MAIN, b""
    role = "agent" if tools else SIDE_CALL if is_claude_code else "chat"
    return role, next((piece.identity for piece in text if piece.identity), b"")


def agent_kind(request: Fingerprint) -> tuple[object, ...]:
    role, opening = _role(request.tools.members, request.system)
    # Claude Code gives each side job its own model, so another model is another job.
    is_side_job = role == SIDE_CALL or (role == "agent" and bool(request.client_version))
    return role, request.is_subagent, request.model if is_side_job else "", opening
