"""Claude Code's own transcripts. One response spans several rows and is counted once."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from prefix_audit.captures.evidence import BlindSpot, Event
from prefix_audit.captures.exchange import Exchange, Source, parse_time
from prefix_audit.captures.formats.base import Context, Format, Found, Reader
from prefix_audit.captures.formats.clients.logged_requests import LoggedRequests
from prefix_audit.captures.reply import Reply
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.jsonio import Json, as_object, as_text

NAME = "transcript"
_BLIND_SPOTS = frozenset(
    {BlindSpot.FAILED_ATTEMPTS, BlindSpot.SIDE_CALLS, BlindSpot.ATTRIBUTION, BlindSpot.DESTINATION}
)
_ID_PREFIXES = {"msg_bdrk": "bedrock", "msg_vrtx": "vertex"}


class _Position(Struct):
    """What the rows up to one row say about the request that follows it."""

    reply_id: str = ""
    follows_compaction: bool = False
    time: Any = None


class Transcript(Reader):
    def __init__(self) -> None:
        self._positions: dict[str, _Position] = {}
        self._exchanges: dict[str, tuple[Exchange, str]] = {}
        self._requests = LoggedRequests()

    @staticmethod
    def is_own_row(row: Json) -> bool:
        return (
            "parentUuid" in row
            or "leafUuid" in row
            or ("role" in as_object(row.get("message")) and "sessionId" in row)
        ) and "type" in row

    def feed(self, record: Json, context: Context) -> Found | None:
        if "type" not in record:
            return None
        self._add(record, context.source)
        return ()

    def _add(self, row: Json, source: Source) -> None:
        self._requests.add(row)
        parent = row.get("parentUuid") or row.get("logicalParentUuid")
        before = self._positions.get(as_text(parent)) or _Position()
        is_compaction = row.get("subtype") == "compact_boundary" or bool(row.get("isCompactSummary"))
        after = _Position(before.reply_id, before.follows_compaction or is_compaction, row.get("timestamp"))
        message = as_object(row.get("message"))
        # The client writes its own notices as replies of a model named <synthetic>.
        if row.get("type") == "assistant" and message.get("id") and message.get("model") != "<synthetic>":
            after.reply_id, after.follows_compaction = str(message["id"]), False
            self._add_reply(row, source, before)
        if uuid := as_text(row.get("uuid")):
            self._positions[uuid] = after

    def _add_reply(self, row: Json, source: Source, before: _Position) -> None:
        message = row["message"]
        reply_id, usage = str(message["id"]), parse_usage(as_object(message.get("usage")))
        if reply_id in self._exchanges:
            reply = self._exchanges[reply_id][0].reply
            # Early rows of a response are written before its output is counted.
            if usage and (not reply.usage or (usage.output or 0) >= (reply.usage.output or 0)):
                reply.usage = usage
            return
        model = as_text(message.get("model"))
        agent = row.get("agentId") or ("sidechain" if row.get("isSidechain") else None)
        exchange = Exchange(
            source,
            NAME,
            reply=Reply(reply_id, usage),
            session=as_text(row.get("sessionId")),
            agent=as_text(agent),
            status=200,
            # A row is stamped when its block ends; the row before it is stamped as the request leaves.
            started=parse_time(before.time) or parse_time(row.get("timestamp")),
            request_id=as_text(row.get("requestId")),
            provider=_ID_PREFIXES.get(reply_id[:8], "anthropic" if model.startswith("claude") else ""),
            model=model,
            client_version=as_text(row.get("version")),
            parent_id=before.reply_id,
            events=(Event.COMPACTION,) * before.follows_compaction,
            is_usage_only=True,
            record=row,
        )
        self._exchanges[reply_id] = exchange, as_text(row.get("requestRef"))

    def finish(self) -> Iterator[Exchange]:
        for exchange, request_reference in self._exchanges.values():
            if logged := self._requests.rebuild(request_reference):
                exchange.body, exchange.is_usage_only = logged.body, False
                exchange.started = parse_time(logged.time) or exchange.started
                exchange.url = "/v1/messages"
            yield exchange


FORMAT = Format(
    name=NAME,
    recognise=Transcript.is_own_row,
    reader=Transcript,
    blind_spots=_BLIND_SPOTS,
    note="Transcripts leave out side calls, failed attempts and the attribution block. A full "
    "capture adds them, and gives buckets and causes where the client logged usage alone.",
)
