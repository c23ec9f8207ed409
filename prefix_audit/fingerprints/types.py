"""What is kept of a capture once its text is gone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import cached_property

from msgspec import Struct, field, structs

from prefix_audit.captures.evidence import BlindSpot, Content, Event
from prefix_audit.captures.exchange import Skipped, Source
from prefix_audit.dialects import DIALECTS
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.settings import Settings
from prefix_audit.prefix.segments import segment_id

# The role of a piece that stands before the messages.
TOOLS_ROLE, PROMPT_ROLE = "tools", "prompt"
NO_LINK = -1
ANY_INDEX = "[]"
STRETCH_HASH_BYTES = 4


class Form(StrEnum):
    TEXT = "text"
    TOOL = "tool"
    # A deferred tool's definition, expanded where a result names it.
    LOADED_TOOL = "loaded_tool"
    CALL = "call"
    RESULT = "result"
    THINKING = "thinking"
    SUMMARY_REQUEST = "summary_request"
    SUMMARY = "summary"
    # The server ignores everything before it.
    COMPACTION = "compaction"
    # A message that is resent and no longer rendered, or that has no content.
    SILENT = "silent"
    UNSEEN = "unseen"
    OTHER = "other"


class Piece(Struct, eq=False, gc=False):
    """A block, or the part of a block that belongs to one segment. Each distinct one is made once."""

    kind: str
    form: Form
    role: str
    tokens: int
    # Each digest ignores more than the one before. `wire` is what a cache sees.
    wire: bytes
    content: bytes
    any_key_order: bytes
    any_spacing: bytes
    canonical: bytes
    # For tools and system text: the same whatever the order of its lines, and whatever its numbers and dates.
    any_line_order: bytes = b""
    any_numbers: bytes = b""
    # Shared by a tool call and its result.
    call_id: bytes = b""
    # Its JSON path, or the part below its message. A tool's ends in ANY_INDEX where the index is its position
    # among the request's tools, so that it is one piece in any order.
    place: str = ""
    counter: str = ""
    # The file or MCP server, and the tool, as they may be shown.
    label: str = ""
    tool: str = ""
    # What identifies it when the rest changes: a call's id, a tool less its name, a prompt's first words.
    identity: bytes = b""
    opens_message: bool = False
    opens_block: bool = True
    closes_block: bool = True
    # A short hash of each stretch of its text, which shows how far two pieces agree.
    stretches: bytes = b""
    is_dynamic: bool = False
    is_deferred: bool = False
    has_image: bool = False
    has_random_id: bool = False
    reserved_words: tuple[str, ...] = ()
    tool_name_length: int = 0
    has_odd_tool_name: bool = False
    # Of a text section in UTF-8, or of a tool's compact JSON. No counter changes it.
    size_bytes: int = 0

    @property
    def segment(self) -> str:
        return segment_id(self.kind, self.label)

    def place_at(self, index: int) -> str:
        return self.place.replace(ANY_INDEX, f"[{index}]")

    def place_among(self, tools: tuple["Piece", ...]) -> str:
        """Its path in a request with these tools."""
        return self.place_at(tools.index(self)) if ANY_INDEX in self.place and self in tools else self.place


class ToolList(tuple[Piece, ...]):
    """A request's tools. There may be thousands, in a new order each time: use `members` where you can."""

    members: frozenset[Piece]

    @classmethod
    def of(cls, tools: Iterable[Piece], members: frozenset[Piece] | None = None) -> "ToolList":
        made = cls(tools)
        made.members = frozenset(made) if members is None else members
        return made

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> object:
        """Pieces have other hashes in another process."""
        return {"members": self.members}

    def with_places(self) -> "ToolList":
        return self.of([structs.replace(tool, place=tool.place_at(index)) for index, tool in enumerate(self)])


NO_TOOLS = ToolList.of(())


def unseen_piece(kind: str, role: str, tokens: int, name: bytes) -> Piece:
    """Text that the capture does not hold, of which only the size is known."""
    return Piece(kind, Form.UNSEEN, role, tokens, name, name, name, name, name)


class Marker(Struct, frozen=True, gc=False):
    # The piece that it follows, or the link where that piece is in the history.
    at: Piece | int
    ttl_seconds: int
    path: str
    is_allowed: bool


class Owner(Struct, frozen=True, gc=False):
    """Whose a request is, as it may be shown. It only groups, and never separates caches."""

    team: str | None = None
    user: str | None = None
    key: str | None = None
    project: str | None = None
    # The value of the field that `--by` names.
    field: str | None = None


# Neither this nor Piece is `kw_only`, which would make pickling them several times as slow.
class Fingerprint(Struct, eq=False, gc=False):
    source: Source
    format: str
    # Records that share one of these are copies of one exchange.
    ids: tuple[bytes, ...] = ()
    request_id: str | None = None
    status: int | None = None
    has_failed: bool = False
    started: float | None = None
    answered: float | None = None
    usage: Usage | None = None
    ttft_ms: float | None = None
    # The finding that a recorded error points at.
    refusal: str = ""
    # As sent, for rules and prices. Reports show it through the Namer.
    model: str = ""
    client_version: str | None = None
    is_claude_code: bool = False
    session: str | None = None
    # The id itself, where names are revealed.
    session_name: str | None = None
    # A wall between tenants' caches that the user declared.
    scope: str | None = None
    owner: Owner = Owner()
    agent: bytes = b""
    agent_type: str = ""
    is_subagent: bool = False
    # The host that was called.
    destination: bytes = b""
    # The deployment, account or upstream behind it: an HMAC, and a name where one may be shown.
    route: str | None = None
    route_name: str | None = None
    # Which side of a gateway it was recorded on, and that gateway's format.
    side: str = ""
    gateway: str = ""
    has_url: bool = False
    # The provider that the record names, and how it does.
    provider: str = ""
    provider_evidence: str = ""
    reply_id: bytes = b""
    parent_id: bytes = b""
    reply_calls: tuple[bytes, ...] = ()
    events: tuple[Event, ...] = ()
    # What it adds to its predecessor's context, where there is no body. Names are as they may be shown.
    contents: tuple[Content, ...] = ()
    is_summary_call: bool = False
    # The provider's own word for why it missed, and what the log says that it cost.
    stated_reason: str = ""
    stated_usd: float | None = None
    # The URL's scheme and host, which choose the price list. Private: no report shows it.
    origin: str = ""
    dialect: str = ""
    counter: str = ""
    # False where the capture holds usage and no request.
    has_body: bool = False
    # It carries only its new turn: the server holds the rest.
    is_continuation: bool = False
    blind_spots: frozenset[BlindSpot] = frozenset()
    invalid_unicode_at: str = ""
    settings: Settings = Settings()
    tools: ToolList = NO_TOOLS
    system: tuple[Piece, ...] = ()
    head_markers: tuple[Marker, ...] = ()
    history: int = NO_LINK
    history_markers: tuple[Marker, ...] = ()
    # The same for every copy of a record that has no ids. Empty when a copy cannot be told from a retry.
    identity: bytes = b""
    # Its recorded total held the cached tokens twice, and `usage` has been corrected.
    was_double_counted: bool = False
    # The MCP servers whose tools `contents` calls, as they may be shown.
    called_servers: tuple[str, ...] = ()

    @property
    def omits_system(self) -> bool:
        return BlindSpot.SYSTEM_PROMPT in self.blind_spots

    @property
    def history_key(self) -> str:
        return DIALECTS[self.dialect].history_key if self.dialect else "messages"


class Tally(Struct):
    """What was read besides the requests."""

    files: int = 0
    ignored_files: int = 0
    token_counts: int = 0
    other_traffic: int = 0
    duplicates: int = 0
    formats: Counter[str] = field(default_factory=Counter)
    skip_reasons: Counter[str] = field(default_factory=Counter)
    # The first few; `skip_reasons` counts them all.
    skipped: list[Skipped] = []

    MOST_LISTED = 100

    def skip(self, skipped: Skipped) -> None:
        self.skip_reasons[skipped.reason] += 1
        if len(self.skipped) < self.MOST_LISTED:
            self.skipped.append(skipped)

    def describe(self) -> str:
        """What was found instead of requests, for an error message."""
        parts = [f"{count:,} skipped: {reason}" for reason, count in self.skip_reasons.most_common()]
        others = {
            "token-count calls": self.token_counts,
            "other requests": self.other_traffic,
            "files that are not captures": self.ignored_files,
        }
        parts += [f"{count:,} {what}" for what, count in others.items() if count]
        return "; ".join(parts) or "nothing"

    def add(self, other: "Tally") -> None:
        self.files += other.files
        self.ignored_files += other.ignored_files
        self.token_counts += other.token_counts
        self.other_traffic += other.other_traffic
        self.formats += other.formats
        self.skip_reasons += other.skip_reasons
        self.skipped = (self.skipped + other.skipped)[: self.MOST_LISTED]


class Links(Struct):
    """Histories as a tree. A link is a place in these columns, and comes after its parent."""

    parents: list[int] = []
    pieces: list[Piece] = []
    # The index of the message that each piece is in.
    messages: list[int] = []

    def __iter__(self) -> Iterator[tuple[int, Piece, int]]:
        return zip(self.parents, self.pieces, self.messages, strict=True)


class Shard(Struct):
    """The fingerprints of some inputs: small, free of captured text, and sent between processes."""

    # One list for each input, in the input's own order.
    requests: list[list[Fingerprint]] = []
    links: Links = field(default_factory=Links)
    tally: Tally = field(default_factory=Tally)
    # For a span of a file: how many lines it has, and whether the shard before it holds the span before it.
    lines: int = 0
    continues_file: bool = False
