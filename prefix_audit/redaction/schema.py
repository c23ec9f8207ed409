"""What a redacted file holds of each fingerprint, field by field, and how each field is made safe.

Names and types here are the stored format. A new field needs a default, so that older files still open.
"""

import re
from collections.abc import Callable, Collection

from msgspec import Struct

from prefix_audit.captures.evidence import BlindSpot, Content, ContentKind, Event
from prefix_audit.captures.exchange import Source
from prefix_audit.captures.formats import FORMATS
from prefix_audit.codes import CODES
from prefix_audit.dialects import DIALECTS
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.settings import Settings
from prefix_audit.fingerprints.types import Fingerprint, Form, Marker, Owner, Piece, ToolList
from prefix_audit.prefix.segments import KINDS
from prefix_audit.privacy.masking import inert
from prefix_audit.privacy.names import PUBLIC_NAMES
from prefix_audit.redaction.columns import (
    Codec,
    LaterReleaseError,
    Reader,
    Table,
    Writer,
    many,
    optional,
    reference,
    together,
)
from prefix_audit.stated_reasons import STATED_REASONS
from prefix_audit.tokens.counter import ESTIMATE

_SESSION_OR_ROUTE = re.compile(r"hmac-sha256:[0-9a-f]{32}")
# The words in a reply's `speed`, `tier` and `region` that may bear on its price.
_TERMS = {"standard", "default", "fast", "ultrafast", "batch", "flex", "priority", "us", "global"}


class Link(Struct, frozen=True, gc=False):
    parent: int
    piece: Piece
    message: int


def _number(kind: type) -> Codec:
    return Codec(kind, lambda value, writer: kind(value))


def _text(store: Callable[[str, Writer], str]) -> Codec:
    """The file may come from anybody, so its text is made inert as captured text is."""
    return Codec(str, store, lambda value, reader: inert(value))


def _name(public: Callable[[str], object]) -> Codec:
    """Whatever is not known to be public is stored as its HMAC."""
    return _text(lambda value, writer: value if public(value) else writer.disguise.name(value))


def _code(known: Collection[str]) -> Codec:
    codes = {each: each for each in ("", *known)}

    def load(value: str, reader: Reader) -> str:
        if value not in codes:
            raise LaterReleaseError
        return codes[value]

    return Codec(str, lambda value, writer: codes[value], load)


def _counter(value: str, writer: Writer) -> str:
    """A piece's counter also has a version. Only the user's own tokenizer has a private name."""
    return value if value.partition(" ")[0] in (ESTIMATE, "ctok") else writer.disguise.name(value)


def _columns(*groups: tuple[Codec, str]) -> dict[str, Codec]:
    return {field: codec for codec, fields in groups for field in fields.split()}


_FLAG, _COUNT, _AMOUNT = map(_number, (bool, int, float))
_DIGEST = Codec(bytes, lambda value, writer: writer.disguise.digest(value))
_NAME = _name(PUBLIC_NAMES.__contains__)
_MODEL = _text(lambda value, writer: writer.disguise.model(value))
# This program's own words: a JSON path, a role, the name of a provider or a format.
_OURS = _text(lambda value, writer: value)
_PIECE = reference("pieces")
_RUN = many(_PIECE)
_TOOL_LIST = Codec(_RUN.type, _RUN.store, lambda places, reader: ToolList.of(_RUN.load(places, reader)))
_BLIND_SPOT = _code(list(BlindSpot))
_BLIND_SPOTS = Codec(
    list[str],
    lambda spots, writer: sorted(spots),
    lambda spots, reader: frozenset(_BLIND_SPOT.load(each, reader) for each in spots),
)
# A link's number, or below zero a piece's.
_MARKED = Codec(
    int,
    lambda at, writer: at if isinstance(at, int) else -2 - _PIECE.store(at, writer),
    lambda at, reader: at if at >= -1 else _PIECE.load(-2 - at, reader),
)
_FILE = Codec(str, lambda file, writer: writer.disguise.name(file), lambda file, reader: reader.label(file))
_PLACE = together(_FILE, _COUNT)
SOURCE = Codec(
    _PLACE.type,
    lambda source, writer: _PLACE.store((source.file, source.line), writer),
    lambda place, reader: Source(reader.label(place[0]), place[1]),
)

_REQUEST = _columns(
    (SOURCE, "source"),
    (_FLAG, "has_failed is_claude_code is_subagent has_url is_summary_call has_body is_continuation"),
    (_COUNT, "history"),
    (optional(_COUNT), "status"),
    (optional(_AMOUNT), "started answered ttft_ms stated_usd"),
    (_DIGEST, "agent destination reply_id parent_id identity"),
    (many(_DIGEST), "ids reply_calls"),
    (_MODEL, "model"),
    (_text(lambda value, writer: writer.disguise.origin(value)), "origin"),
    (_text(_counter), "counter"),
    (_NAME, "agent_type"),
    (many(_NAME), "called_servers"),
    (optional(_NAME), "scope session_name route_name"),
    (optional(_name(_SESSION_OR_ROUTE.fullmatch)), "session route"),
    # The Namer has let through only a provider's own id, which its support will ask for.
    (optional(_OURS), "request_id"),
    (optional(_name(re.compile(r"[\d.]+").fullmatch)), "client_version"),
    (_OURS, "format side provider provider_evidence invalid_unicode_at"),
    (_code(CODES), "refusal"),
    (_code(STATED_REASONS), "stated_reason"),
    (_code(FORMATS), "gateway"),
    (_code(DIALECTS), "dialect"),
    (many(_code(list(Event))), "events"),
    (_BLIND_SPOTS, "blind_spots"),
    (optional(reference("usage")), "usage"),
    (reference("owners"), "owner"),
    (reference("settings"), "settings"),
    (many(reference("contents")), "contents"),
    (many(reference("markers")), "head_markers history_markers"),
    (_TOOL_LIST, "tools"),
    (_RUN, "system"),
)
_PASS = _columns(
    (_COUNT, "total web_searches file_searches"),
    (optional(_COUNT), "read write write_1h output longest_pass"),
    (optional(_AMOUNT), "stated_usd"),
    (_FLAG, "has_several_passes is_billed"),
    (optional(_OURS), "source"),
    (_MODEL, "model"),
    (_name(_TERMS.__contains__), "speed tier region"),
)
_SETTINGS = _columns(
    (many(together(_OURS, _DIGEST)), "message_keys unverified_keys"),
    (_DIGEST, "effort user_id cache_key cache_salt"),
    (_OURS, "effort_path user_id_path"),
    (_FLAG, "has_effort_message is_fast is_thinking keeps_all_thinking edits_on_server"),
    (_FLAG, "has_explicit_markers_only has_messages_first"),
    (_COUNT, "context_tokens request_marker_ttl retention_seconds frame_tokens preamble_tokens"),
)
_PIECES = _columns(
    (_code(KINDS), "kind"),
    (_code(list(Form)), "form"),
    (_OURS, "role place"),
    (_COUNT, "tokens size_bytes tool_name_length"),
    (_DIGEST, "wire content any_key_order any_spacing canonical any_line_order any_numbers call_id identity"),
    (Codec(bytes, lambda hashes, writer: writer.disguise.stretches(hashes)), "stretches"),
    (_text(_counter), "counter"),
    (_NAME, "label tool"),
    (_FLAG, "opens_message opens_block closes_block is_dynamic is_deferred"),
    (_FLAG, "has_image has_random_id has_odd_tool_name"),
    # Those of a provider's reserved words that its text holds.
    (many(_OURS), "reserved_words"),
)
_CONTENTS = _columns((_code(list(ContentKind)), "kind"), (_NAME, "name"), (_COUNT, "size line"))
_MARKERS = _columns((_MARKED, "at"), (_COUNT, "ttl_seconds"), (_OURS, "path"), (_FLAG, "is_allowed"))

# A table refers only to those below it.
TABLES: dict[str, Table] = {
    "requests": Table(Fingerprint, _REQUEST),
    "links": Table(Link, _columns((_COUNT, "parent message"), (_PIECE, "piece"))),
    "usage": Table(Usage, _PASS | {"also_billed": many(reference("passes"))}),
    "passes": Table(Usage, _PASS),
    "owners": Table(Owner, _columns((optional(_NAME), "team user key project field"))),
    "settings": Table(Settings, _SETTINGS),
    "contents": Table(Content, _CONTENTS),
    "markers": Table(Marker, _MARKERS),
    "pieces": Table(Piece, _PIECES),
}
