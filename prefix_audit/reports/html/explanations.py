"""Put each verdict into words: its evidence, and what differs from the request that it was compared with."""

from collections.abc import Mapping

from msgspec import Struct

from prefix_audit.cache.tree import Node
from prefix_audit.codes import CAUSES
from prefix_audit.fingerprints.types import Fingerprint, Form
from prefix_audit.privacy.names import Namer
from prefix_audit.replay.run import Outcome
from prefix_audit.reports.documents.phrases import UNKNOWN
from prefix_audit.reports.html.excerpts import Excerpt, excerpt_key, listed_changes
from prefix_audit.reports.html.prefixes import part_title
from prefix_audit.verdicts.changes import path_of
from prefix_audit.verdicts.remedies import remedy_for
from prefix_audit.verdicts.types import Change, Judged, Verdict

_EVIDENCE = {
    "request": "The verdict rests on the requests themselves.",
    "provider": "The provider stated this reason.",
    "event": "The verdict rests on what the client did just before.",
    "usage": "The verdict rests on token counts, times and routes.",
}
_READ_STOPPED = {
    "nothing": "Nothing at all was read.",
    "head": "The read stopped before the conversation, in or after the tools and system text.",
    "history": "The read stopped inside the conversation.",
}


class Difference(Struct, frozen=True):
    title: str
    subject: str
    path: str
    segment: str | None
    before: str
    after: str
    # Its number among the excerpts.
    excerpt: int | None


class Explanation(Struct, frozen=True):
    remedy: str
    evidence: tuple[str, ...]
    differences: tuple[Difference, ...]
    unlisted: int
    # Whether the first difference is the verdict's reason.
    is_first_blamed: bool


def _evidence(verdict: Verdict, judged: Judged) -> tuple[str, ...]:
    further = "; ".join(CAUSES[code].title for code in verdict.further_causes)
    sentences = (
        verdict.evidence and _EVIDENCE[verdict.evidence],
        verdict.is_likely and "The evidence makes this cause probable, and does not prove it.",
        verdict.trigger and f"It followed this event: `{verdict.trigger}`.",
        verdict.read_stopped and _READ_STOPPED[verdict.read_stopped],
        verdict.introduced_by and f"The {verdict.introduced_by} introduced the change.",
        verdict.is_conditional and "It is a miss only if the backend keeps the attribution block.",
        judged.turn.is_link_guessed and "Only sizes and times tie the two requests together.",
        further and f"These would have cost a miss too: {further}.",
    )
    return tuple(each for each in sentences if isinstance(each, str) and each)


def _route(request: Fingerprint) -> str:
    return request.route_name or (request.route or "").partition(":")[2][:12]


def _size(node: Node | None, outcome: Outcome) -> str:
    if not node:
        return "absent"
    prompt = outcome.prompt
    # The same scale as the node's own part, without the tokens that precede the first piece.
    scale = prompt.scale.dialogue if node.dialogue > node.parent.dialogue else prompt.scale.fixed
    return f"~{int(node.piece.tokens * scale):,} tokens"


class Explainer:
    def __init__(self, namer: Namer, excerpts: Mapping[object, Excerpt]) -> None:
        self._namer, self._excerpts = namer, excerpts
        self._numbers = {key: number for number, key in enumerate(excerpts)}

    def _sides(self, change: Change, judged: Judged) -> tuple[str, str]:
        assert judged.turn.compared and judged.earlier and judged.outcome
        old, new = judged.turn.compared.request, judged.request
        if change.code == "model_changed":
            return self._namer.model(old.model) or UNKNOWN, self._namer.model(new.model) or UNKNOWN
        if change.code == "route_changed":
            return (_route(old), _route(new)) if old.route != new.route else ("one host", "another host")
        if change.code == "tool_order_changed" and change.was and change.now:
            return path_of(change.was, judged.earlier.prompt.head, old.history_key), change.path
        if change.was or change.now:
            return _size(change.was, judged.earlier), _size(change.now, judged.outcome)
        excerpt = self._excerpts.get(excerpt_key(change, judged))
        return excerpt.values if excerpt and excerpt.values else ("", "")

    def _difference(self, change: Change, judged: Judged) -> Difference:
        subject = ""
        if node := change.now or change.was:
            piece = node.piece
            is_tool = piece.form in (Form.TOOL, Form.LOADED_TOOL)
            subject = f"tool {piece.tool}" if is_tool else part_title(piece.kind, piece.label)
        number = self._numbers.get(excerpt_key(change, judged))
        title = CAUSES[change.code].title
        return Difference(title, subject, change.path, change.segment, *self._sides(change, judged), number)

    def explain(self, judged: Judged) -> Explanation | None:
        verdict = judged.verdict
        if not (verdict and verdict.reason):
            return None
        listed, unlisted = listed_changes(judged)
        return Explanation(
            remedy_for(verdict.reason, judged),
            _evidence(verdict, judged),
            tuple(self._difference(each, judged) for each in listed),
            unlisted,
            verdict.first_change is not None,
        )


def break_offset(judged: Judged) -> int | None:
    """The tokens before the change that broke the cache, where the requests show one."""
    change = judged.verdict and judged.verdict.first_change
    return change.offset if change and judged.is_comparable and change in judged.changes else None
