"""Tell kinds of agent apart, so that a subagent or a title call is never taken for a broken main thread."""

from functools import lru_cache
from typing import NamedTuple

from prefix_audit.fingerprints.types import Fingerprint, Piece
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import ATTRIBUTION, BUILTIN

MAIN, SIDE_CALL = "main", "side call"
_DELEGATING_TOOLS = ("Agent", "Task")


class AgentSetup(NamedTuple):
    role: str
    # The first words of the system prompt, which tell one agent from another.
    opening: bytes
    # What the tools and the system text come to when stabilized.
    tools: bytes
    system: bytes


@lru_cache(maxsize=1024)
def describe_agent(tools: tuple[Piece, ...], system: tuple[Piece, ...]) -> AgentSetup:
    text = [piece for piece in system if piece.kind != ATTRIBUTION]
    is_claude_code = len(text) < len(system) or any(piece.kind == BUILTIN for piece in text)
    role = "agent" if tools else SIDE_CALL if is_claude_code else "chat"
    opening = next((piece.identity for piece in text if piece.identity), b"")
    if is_claude_code and any(tool.tool in _DELEGATING_TOOLS for tool in tools):
        role, opening = MAIN, b""
    stable_tools = digest(*sorted(tool.canonical for tool in tools))
    return AgentSetup(role, opening, stable_tools, digest(*(piece.canonical for piece in text)))


def agent_kind(request: Fingerprint) -> tuple[object, ...]:
    role, opening, _, _ = describe_agent(request.tools, request.system)
    # Claude Code gives each side job its own model, so another model is another job.
    is_side_job = role == SIDE_CALL or (role == "agent" and bool(request.client_version))
    return role, request.is_subagent, request.model if is_side_job else "", opening
