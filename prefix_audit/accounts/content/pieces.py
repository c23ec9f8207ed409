"""Name the pieces of a whole request as a transcript names its contents."""

from prefix_audit.cache.tree import ROOT, Node
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.fingerprints.types import PROMPT_ROLE, Form, Piece
from prefix_audit.prefix import segments

_BY_SEGMENT = {
    segments.MCP: ContentKind.MCP_SERVER,
    segments.TOOLS: ContentKind.TOOL_DEFINITION,
    segments.CLAUDE_MD: ContentKind.INSTRUCTION_FILE,
    segments.MEMORY: ContentKind.INSTRUCTION_FILE,
    segments.SKILLS: ContentKind.SKILL_LISTING,
    segments.HOOKS: ContentKind.REMINDER,
    segments.REMINDERS: ContentKind.REMINDER,
}
_BY_FORM = {
    Form.CALL: ContentKind.TOOL_CALL,
    Form.RESULT: ContentKind.TOOL_RESULT,
    Form.THINKING: ContentKind.THINKING,
    Form.SUMMARY: ContentKind.SUMMARY,
    Form.COMPACTION: ContentKind.SUMMARY,
    Form.UNSEEN: ContentKind.UNATTRIBUTED,
}


class PieceNamer:
    """It must see each call before the call's result."""

    def __init__(self) -> None:
        self._tools: dict[bytes, str] = {}

    def _is_skills_result(self, piece: Piece) -> bool:
        return piece.form == Form.RESULT and self._tools.get(piece.call_id) == "Skill"

    def name(self, node: Node) -> tuple[ContentKind, str]:
        piece = node.piece
        if piece.form == Form.CALL:
            self._tools[piece.call_id] = piece.tool
        if piece.form in _BY_FORM:
            return _BY_FORM[piece.form], piece.tool or self._tools.get(piece.call_id, "")
        if piece.kind != segments.HISTORY or piece.role == PROMPT_ROLE:
            return _BY_SEGMENT.get(piece.kind, ContentKind.STARTUP), piece.label or piece.tool
        if piece.role == "assistant":
            return ContentKind.REPLY, ""
        # The client puts a skill's text straight after the result of the call that loads it.
        is_skill = node.parent is not ROOT and self._is_skills_result(node.parent.piece)
        return ContentKind.SKILL if is_skill else ContentKind.PROMPT, ""
