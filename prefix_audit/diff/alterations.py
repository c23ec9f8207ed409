"""What a gateway did to a request, from its two sides."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from prefix_audit.cache.tree import ROOT
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.catalogue.spellings import spelling
from prefix_audit.fingerprints.types import Form, Piece
from prefix_audit.ingest.arrival import Sent
from prefix_audit.prefix.ir import SYSTEM_ROLES
from prefix_audit.prefix.segments import ATTRIBUTION


class Parts:
    """One side's request, by what a gateway may alter."""

    def __init__(self, sent: Sent) -> None:
        self.request = request = sent.request
        self.history = [
            node.piece for node in sent.history.tail.below(ROOT) if node.piece.form != Form.SILENT
        ]
        self.later_system = [piece for piece in self.history if piece.role in SYSTEM_ROLES]
        self.system = [piece for piece in request.system if piece.kind != ATTRIBUTION]
        self.has_attribution = len(self.system) < len(request.system)
        self.tool_names = [tool.tool for tool in request.tools]
        ttls = [marker.ttl_seconds for marker in (*request.head_markers, *request.history_markers)]
        self.ttls = [*ttls, *filter(None, [request.settings.request_marker_ttl])]
        self.history_tokens = sent.history.tail.tokens
        self.tokens = self.history_tokens + sum(piece.tokens for piece in (*request.tools, *request.system))

    @cached_property
    def marked_tokens(self) -> int:
        """Roughly how much of it a cache with markers is asked to keep."""
        if self.request.history_markers or self.request.settings.request_marker_ttl:
            return self.tokens
        return self.tokens - self.history_tokens if self.request.head_markers else 0

    def count(self, form: Form) -> int:
        return sum(piece.form == form for piece in self.history)


def _tokens(pieces: list[Piece]) -> int:
    return sum(piece.tokens for piece in pieces)


def _is_hoisted(sent: Parts, passed: Parts) -> bool:
    gone = _tokens(sent.later_system) - _tokens(passed.later_system)
    return len(passed.later_system) < len(sent.later_system) and (
        2 * (_tokens(passed.system) - _tokens(sent.system)) > gone
    )


def _is_recast(sent: Parts, passed: Parts) -> bool:
    return len(passed.later_system) < len(sent.later_system) and not _is_hoisted(sent, passed)


def _are_tools_reordered(sent: Parts, passed: Parts) -> bool:
    shared = set(sent.tool_names) & set(passed.tool_names)
    before, after = ([name for name in each.tool_names if name in shared] for each in (sent, passed))
    return before != after


def _are_keys_reordered(sent: Parts, passed: Parts) -> bool:
    before, after = ((*each.request.tools, *each.history) for each in (sent, passed))
    exact, loose = {piece.content for piece in before}, {piece.any_key_order for piece in before}
    return any(piece.any_key_order in loose and piece.content not in exact for piece in after)


def _are_tools_edited(sent: Parts, passed: Parts) -> bool:
    before, after = (Counter(tool.canonical for tool in each.request.tools) for each in (sent, passed))
    return before != after


def _is_system_edited(sent: Parts, passed: Parts) -> bool:
    before, after = ([piece.any_spacing for piece in each.system] for each in (sent, passed))
    return before != after and not _is_hoisted(sent, passed)


def _is_history_edited(sent: Parts, passed: Parts) -> bool:
    moved = {piece.any_spacing for piece in sent.later_system}
    before, after = (
        [
            each.any_spacing
            for each in side.history
            if each.form != Form.THINKING and each.any_spacing not in moved
        ]
        for side in (sent, passed)
    )
    return before != after and not _is_recast(sent, passed)


def _is_translated(sent: Parts, passed: Parts) -> bool:
    return sent.request.dialect != passed.request.dialect


class Kind(NamedTuple):
    title: str
    applies: Callable[[Parts, Parts], bool]
    # A log with one of these cannot show it.
    hidden_by: tuple[BlindSpot, ...] = ()
    # Another API cuts and wraps the same text differently.
    needs_one_dialect: bool = False


_MARKERS, _SYSTEM = (BlindSpot.MARKERS, BlindSpot.SYSTEM_PROMPT), (BlindSpot.SYSTEM_PROMPT,)
KINDS = {
    "markers_dropped": Kind("Drops cache markers", lambda a, b: len(b.ttls) < len(a.ttls), _MARKERS),
    "markers_added": Kind("Adds cache markers", lambda a, b: len(b.ttls) > len(a.ttls), _MARKERS),
    "lifetime_changed": Kind(
        "Changes the markers' lifetime",
        lambda a, b: bool(a.ttls and b.ttls) and max(a.ttls) != max(b.ttls),
        _MARKERS,
    ),
    "system_messages_hoisted": Kind(
        "Moves later system messages into the system prompt", _is_hoisted, _SYSTEM
    ),
    "system_messages_recast": Kind("Drops later system messages, or gives them another role", _is_recast),
    "attribution_dropped": Kind(
        "Drops the attribution block",
        lambda a, b: a.has_attribution and not b.has_attribution,
        (*_SYSTEM, BlindSpot.ATTRIBUTION),
    ),
    "tools_reordered": Kind("Reorders the tools", _are_tools_reordered),
    "keys_reordered": Kind("Reorders JSON keys", _are_keys_reordered, (BlindSpot.KEY_ORDER,)),
    "tools_edited": Kind("Adds, drops or edits tools", _are_tools_edited),
    "system_edited": Kind("Edits the system prompt", _is_system_edited, _SYSTEM, needs_one_dialect=True),
    "thinking_dropped": Kind(
        "Drops thinking", lambda a, b: b.count(Form.THINKING) < a.count(Form.THINKING), (BlindSpot.THINKING,)
    ),
    "history_edited": Kind("Edits the messages", _is_history_edited, needs_one_dialect=True),
    "parameters_changed": Kind(
        "Changes parameters that the cache depends on",
        lambda a, b: a.request.settings.message_keys != b.request.settings.message_keys,
        needs_one_dialect=True,
    ),
    "model_replaced": Kind(
        "Names another model", lambda a, b: spelling(a.request.model).core != spelling(b.request.model).core
    ),
    "translated": Kind("Translates to another API", _is_translated),
}


def alterations(sent: Parts, passed: Parts) -> Iterator[str]:
    """`sent` is what the client sent, and `passed` what the gateway sent on."""
    blind_spots = sent.request.blind_spots | passed.request.blind_spots
    for code, kind in KINDS.items():
        is_unknown = blind_spots.intersection((*kind.hidden_by, BlindSpot.TRUNCATED_STRINGS))
        is_unknown_in_translation = kind.needs_one_dialect and _is_translated(sent, passed)
        if not (is_unknown or is_unknown_in_translation) and kind.applies(sent, passed):
            yield code
