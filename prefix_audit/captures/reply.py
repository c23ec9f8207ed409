"""What was recorded of a response."""

from msgspec import Struct

from prefix_audit.dialects.usage import Usage


class Reply(Struct):
    id: str = ""
    usage: Usage | None = None
    # Ids of the tool calls that it made. The next request of its conversation repeats them.
    call_ids: tuple[str, ...] = ()
    ttft_ms: float | None = None
    has_failed: bool = False
    error: str = ""
    # The answer of a token-count call.
    is_count: bool = False
    # The provider's own word for why its cache missed, such as `tools_changed`.
    miss_reason: str = ""
    # The upstream that a router says it chose.
    route: str = ""
    # The engine that the reply's own shape gives away, by one of its provider's aliases.
    engine: str = ""
