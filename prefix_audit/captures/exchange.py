"""What a reader yields: one request with whatever was recorded of its response."""

import re
from typing import Any

from msgspec import Struct, field

from prefix_audit.captures.evidence import BlindSpot, Content, Event
from prefix_audit.captures.reply import Reply
from prefix_audit.captures.times import parse_time as parse_time
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json

# Begins a `route` or an owner's `key` that is a credential's hash. It is only ever shown as an HMAC.
CREDENTIAL = "credential:"
_STATUS = re.compile(r"\s*(?:HTTP\S* )?([1-5]\d\d)\b", re.ASCII)
# A HAR gives 0 for a request that was aborted; Helicone gives negative numbers.
_FAILURE = re.compile(
    r"^(?:0|-\d+)$|error|\berr(?![a-z])|fail|exception|time[d_ -]*out|abort|cancel"
    r"|reject|refused|denied|forbidden|unauthori|unavailable|overload|throttl|rate[_ -]?limit",
    re.IGNORECASE,
)
_SESSION = re.compile(r'"session_id": ?"([^"]+)"|_session_([\w-]+)$')
_LARGEST_AMOUNT = 1e10


class Source(Struct, frozen=True, gc=False):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Source("", 0)


class Skipped(Struct, frozen=True):
    source: Source
    reason: str


class UnreadableError(AuditError):
    """A record that ends the run."""

    def __init__(self, source: Source, reason: str, help: str | None = None) -> None:
        super().__init__(f"{source}: {reason}", help)
        self.source, self.reason, self.args = source, reason, (source, reason, help)


class Exchange(Struct):
    source: Source
    format: str
    # None for other traffic, and where the format keeps no requests.
    body: Json | None = None
    reply: Reply = field(default_factory=Reply)
    url: str = ""
    method: str = ""
    # Names are lowercase.
    headers: Json = {}
    status: int | None = None
    started: float | None = None
    answered: float | None = None
    request_id: str = ""
    provider: str = ""
    server: str = ""
    # Facts that some formats record beside the body.
    model: str = ""
    client_version: str = ""
    # The reply that this request follows, where the format says so.
    parent_id: str = ""
    session: str = ""
    # A subagent's id, and its type where the log names one.
    agent: str = ""
    agent_type: str = ""
    events: tuple[Event, ...] = ()
    # Whether this is the call that writes a compaction's summary.
    is_summary_call: bool = False
    is_usage_only: bool = False
    # What a request without a body adds to its predecessor's context, that request's reply included.
    contents: tuple[Content, ...] = ()
    # The deployment, account, upstream provider or region that served it.
    route: str = ""
    # By `team`, `user`, `key` and `project`: names and aliases, or a key marked with CREDENTIAL.
    owner: dict[str, str] = {}
    # "gateway" in a gateway's own log; "client" for a call to a known gateway, "upstream" for one from it.
    side: str = ""
    # The name of that gateway's own format, which has its `sticky_setting`.
    gateway: str = ""
    # What the log itself says that it cost.
    stated_usd: float | None = None
    blind_spots: frozenset[BlindSpot] = frozenset()
    invalid_unicode_at: str = ""
    # The whole record, where `--scope`, `--route` and `--by` look for their fields.
    record: Json = {}


def parse_status(value: Any) -> int | None:
    """From 400, "400.0", "400 Bad Request" or a whole status line."""
    if type(value) is int:
        return value if 100 <= value < 600 else None
    found = _STATUS.match(str(value)) if isinstance(value, float | str) else None
    return int(found[1]) if found else None


def is_failure(status: Any) -> bool:
    """From a status code, or a word such as FAILED."""
    if status is None:
        return False
    code = parse_status(status)
    return code >= 300 if code else bool(_FAILURE.search(str(status)))


def parse_amount(value: Any) -> float | None:
    """A count, price or duration, from a number or its text."""
    try:
        amount = float(value) if type(value) in (int, float, str) else -1
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < _LARGEST_AMOUNT else None


def session_in(user_id: str) -> str:
    """Claude Code writes its session into the request's user id."""
    found = _SESSION.search(user_id)
    return found[found.lastindex or 0] if found else ""


def parse_headers(value: Any) -> Json:
    """From an object, a list of pairs or HAR's list of {name, value}."""
    if isinstance(value, dict):
        return {name.lower(): item for name, item in value.items()}
    headers = {}
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict):
            headers[str(item.get("name")).lower()] = item.get("value")
        elif isinstance(item, list) and len(item) == 2:
            headers[str(item[0]).lower()] = item[1]
    return headers


def field_at(record: Any, path: str) -> Any:
    """The value at a dotted path that the user gave, where a number indexes a list."""
    if isinstance(record, dict) and path in record:
        return record[path]
    for key in path.split("."):
        if isinstance(record, list) and key.isdecimal() and int(key) < len(record):
            record = record[int(key)]
        elif isinstance(record, dict):
            record = record.get(key)
        else:
            return None
    return record
