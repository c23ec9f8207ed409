"""Claude Code's own transcripts. One response spans several rows and is counted once."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import orjson
from msgspec import Struct

from prefix_audit.captures.evidence import BlindSpot, Event
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.captures.formats.base import Context, Format, Found, LineReader
from prefix_audit.captures.formats.clients.conversations import RESUME_HOOK, Conversation, Gap
from prefix_audit.captures.formats.clients.logged_requests import LoggedRequests
from prefix_audit.captures.formats.clients.transcript_rows import (
    Block,
    Message,
    Row,
    argument,
    decode_row,
    essentials,
    split_line,
    with_usual_times,
)
from prefix_audit.captures.replies import miss_reason
from prefix_audit.captures.reply import Reply
from prefix_audit.captures.times import parse_time
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig

NAME = "transcript"
_BLIND_SPOTS = frozenset(
    {BlindSpot.FAILED_ATTEMPTS, BlindSpot.SIDE_CALLS, BlindSpot.ATTRIBUTION, BlindSpot.DESTINATION}
)
_ID_PREFIXES = {"msg_bdrk": "bedrock", "msg_vrtx": "vertex"}
# The rows that carry neither an id nor a session.
_LOOSE_ROWS = ("file-history-snapshot", "summary")
_MESSAGE_ROWS = ("user", "assistant")
_ROWS_OF_REQUESTS = frozenset({*_MESSAGE_ROWS, "api-request", "api-request-shape", "api-request-blob"})
# The client's own helpers have ids such as `acompact-1f2e3d` and `aprompt_suggestion-1f2e3d`.
_HELPER_ID = re.compile(r"a([a-z_]+)-[0-9a-f]+")
_SUMMARY_CALL = "compact"
# These send their caller's history, which is in its file.
_FORKS = (_SUMMARY_CALL, "prompt_suggestion", "side_question")
# The client writes its own notices as replies of this model.
_NO_MODEL = "<synthetic>"


class _Response(Struct, gc=False):
    exchange: Exchange
    gap: Gap
    # Of the row with the final usage.
    message: Message
    request_ref: str | None
    refusals: tuple[Json, ...] = ()


def _is_own_row(row: Json) -> bool:
    if "type" not in row:
        return False
    is_message = row["type"] in _MESSAGE_ROWS and "role" in as_object(row.get("message"))
    return "parentUuid" in row or "leafUuid" in row or (is_message and "sessionId" in row)


def _output_tokens(message: Message) -> int:
    count = message.usage.get("output_tokens") if message.usage else -1
    return count if isinstance(count, int) else 0


def _project(cwd: str, path: str) -> str:
    """The working directory moves. The folder of transcripts is named after the one that it began in."""
    folders, directory = Path(path).parts, PurePosixPath(cwd.replace("\\", "/"))
    for each in (directory, *directory.parents):
        if re.sub(r"[^A-Za-z0-9]", "-", str(each)) in folders:
            return cwd[: len(str(each))]
    return cwd


def _type_beside(path: str) -> str:
    """A subagent's transcript has its type in a file of the same name."""
    file = Path(path)
    with suppress(OSError, ValueError):
        facts = file.with_name(file.name.partition(".")[0] + ".meta.json").read_bytes()
        return as_text(dig(orjson.loads(facts), "agentType"))
    return ""


class Transcript(LineReader):
    _context: Context

    def __init__(self) -> None:
        self._gaps: dict[str | None, Gap] = {}
        self._conversations: dict[tuple[str | None, str | bool], Conversation] = {}
        # Progress rows before a conversation's first message. What follows them still starts afresh.
        self._opening_hooks: set[str] = set()
        self._responses: dict[str, _Response] = {}
        self._calls: dict[str, Block] = {}
        self._agent_types: dict[str, str] = {}
        self._owners: dict[str | None, dict[str, str]] = {}
        # What each side call was sent with, by the first row of its record.
        self._side_calls: dict[str, Json] = {}
        # Parsed whole only if the client turns out to log its requests.
        self._lines: list[bytes] = []
        self._has_requests = False
        self._line = b""

    def feed(self, record: Json, context: Context) -> Found | None:
        if not isinstance(record.get("type"), str) or not (_is_own_row(record) or "sessionId" in record):
            return None
        self._context, usual = context, with_usual_times(record)
        lines = (orjson.dumps(row) for row in (record, usual, essentials(usual)))
        is_read = any(self.feed_line(line, context.source.line) for line in lines)
        if not is_read and record["type"] in (*_MESSAGE_ROWS, "progress"):
            raise BadRecordError("a transcript's row has a field of the wrong type")
        return ()

    def feed_line(self, line: bytes, number: int) -> bool:
        try:
            row = decode_row(line)
        except (ValueError, RecursionError):
            return False
        if not (row.uuid or row.session_id or row.parent_uuid != ""):
            return row.type in _LOOSE_ROWS
        self._line = line
        if row.type in _ROWS_OF_REQUESTS:
            self._lines.append(line)
        self._add(row, number)
        return True

    def _add(self, row: Row, number: int, is_relayed: bool = False) -> None:
        kind, gaps = row.type, self._gaps
        if row.parent_uuid in self._opening_hooks:
            row.parent_uuid = None
        gap = gaps.get(row.parent_uuid or row.logical_parent_uuid)
        if kind == "progress" and not (row.data and (row.data.message or row.data.hook_name == RESUME_HOOK)):
            # Most rows only report that a tool is still running. Others may name them as their parent.
            if gap and row.uuid:
                gaps[row.uuid] = gap
            elif row.uuid and row.parent_uuid is None:
                self._opening_hooks.add(row.uuid)
            return
        key = row.session_id, row.agent_id or bool(row.is_sidechain)
        conversation = self._conversations.get(key) or self._begin(key, row)
        is_copy, is_linked = row.uuid in gaps, is_relayed or gap is not None
        if gap is None:
            gap = conversation.latest if is_relayed else self._unlinked(row, conversation)
        if kind == "assistant":
            gap = self._add_reply(row, conversation, gap, number, is_linked=is_linked, is_copy=is_copy)
        elif kind == "progress":
            self._add_progress(row, conversation, number)
        elif is_copy:
            return
        elif kind == "user":
            gap = conversation.add_user(gap, row, number, self._calls)
        else:
            gap = self._add_other(row, conversation, gap, number)
        if row.uuid and not is_copy:
            gaps[row.uuid] = gap
            if kind != "progress":
                gap.time = row.timestamp

    def _add_other(self, row: Row, conversation: Conversation, gap: Gap, number: int) -> Gap:
        if row.type == "system":
            return conversation.add_system(gap, row)
        if row.type == "api-request":
            self._has_requests = True
        elif dig(row.attachment, "type") == "model_call":
            self._add_side_call(row, gap, number)
        elif row.attachment:
            conversation.add_attachment(gap, row, number)
        elif row.permission_mode:
            conversation.permission_mode = row.permission_mode
        return gap

    def _begin(self, key: tuple[str | None, str | bool], row: Row) -> Conversation:
        if row.agent_id and row.agent_id not in self._agent_types:
            helper = _HELPER_ID.fullmatch(row.agent_id)
            self._agent_types[row.agent_id] = helper[1] if helper else _type_beside(self._context.path)
        return self._conversations.setdefault(key, Conversation())

    def _unlinked(self, row: Row, conversation: Conversation) -> Gap:
        """A row whose parent is not in the file follows the latest reply, unless it starts afresh."""
        can_open = (row.type == "user" and not row.is_compact_summary) or dig(row.attachment, "sent")
        if row.parent_uuid is None and can_open:
            conversation.latest = Gap(root=row.uuid or "")
        elif row.parent_uuid and not (conversation.latest.reply_id or conversation.latest.contents):
            conversation.latest.lacks_history = True
        return conversation.latest

    def _add_progress(self, row: Row, conversation: Conversation, number: int) -> None:
        """A subagent's rows may be found only here, relayed into the transcript of its caller."""
        assert row.data
        inner = row.data.message
        if row.data.hook_name == RESUME_HOOK:
            conversation.events.append(Event.RESUME)
        if isinstance(inner, Row):
            inner.agent_id = agent = row.data.agent_id or row.parent_call or "subagent"
            inner.session_id, inner.version, inner.cwd = row.session_id, row.version, row.cwd
            inner.timestamp = inner.timestamp or row.timestamp
            if agent not in self._agent_types:
                self._agent_types[agent] = argument(self._calls.get(row.parent_call or ""), "subagent_type")
            self._add(inner, number, is_relayed=True)

    def _add_reply(
        self, row: Row, conversation: Conversation, gap: Gap, number: int, *, is_linked: bool, is_copy: bool
    ) -> Gap:
        message = row.message
        reply_id = message and (message.id or (message.usage and (row.request_id or row.uuid)))
        if not message or not reply_id or message.model == _NO_MODEL:
            if row.is_api_error_message:
                conversation.events.append(Event.API_ERROR)
            return gap
        response = self._responses.get(reply_id)
        if response is None:
            exchange = self._exchange(row, reply_id, message, gap, number, is_linked=is_linked)
            speed = message.usage and message.usage.get("speed")
            after, exchange.events = conversation.send(gap, reply_id, row, speed)
            response = self._responses[reply_id] = _Response(exchange, after, message, row.request_ref)
        # Early rows of a response are written before its output is counted.
        elif _output_tokens(message) >= _output_tokens(response.message):
            message.diagnostics = message.diagnostics or response.message.diagnostics
            response.message = message
        content, message.content = message.content, None
        if content and not is_copy:
            blocks = [Block("text", content)] if isinstance(content, str) else content
            conversation.add_reply(response.gap, blocks, number, self._calls)
            for block in blocks:
                if block.trigger:
                    response.refusals += ({"from": block.declined, "trigger": block.trigger},)
        return response.gap

    def _exchange(
        self, row: Row, reply_id: str, message: Message, gap: Gap, number: int, *, is_linked: bool
    ) -> Exchange:
        model = message.model or ""
        agent = row.agent_id or ((gap.root or "sidechain") if row.is_sidechain else "")
        agent_type = row.attribution_agent or self._agent_types.get(agent, "")
        is_summary_call = agent_type == _SUMMARY_CALL
        # A row is stamped when its block ends; the row before it is stamped as the request leaves.
        answered = row.timestamp.timestamp() if row.timestamp else None
        started = gap.time.timestamp() if gap.time and is_linked else None
        if row.cwd and row.session_id not in self._owners:
            self._owners[row.session_id] = {"project": _project(row.cwd, self._context.path)}
        exchange = Exchange(
            Source(self._context.source.file, number),
            NAME,
            reply=Reply(reply_id),
            status=200,
            started=min(started, answered) if started and answered else started or answered,
            answered=answered,
            request_id=row.request_id or "",
            provider=_ID_PREFIXES.get(reply_id[:8], "anthropic" if model.startswith("claude") else ""),
            model=model,
            client_version=row.version or "",
            parent_id=gap.reply_id,
            session=row.session_id or "",
            agent="" if is_summary_call else agent,
            agent_type="" if is_summary_call else agent_type,
            is_summary_call=is_summary_call,
            is_usage_only=True,
            contents=tuple(gap.contents),
            owner=self._owners.get(row.session_id) or {},
        )
        if answered and not started:
            exchange.blind_spots |= {BlindSpot.START_TIME}
        if gap.lacks_history or (agent_type in _FORKS and not gap.reply_id):
            exchange.blind_spots |= {BlindSpot.EARLIER_TURNS}
        if self._context.fields.keeps_records:
            with suppress(ValueError):
                exchange.record = orjson.loads(self._line)
        return exchange

    def _add_side_call(self, row: Row, gap: Gap, number: int) -> None:
        """A call outside the conversation has one row for what was sent and one for what came."""
        call = row.attachment or {}
        if "sent" in call:
            self._side_calls[gap.root] = as_object(call["sent"])
        came, sent = as_object(call.get("came")), self._side_calls.get(gap.root, {})
        if not isinstance(came.get("usage"), dict):
            return
        row.request_id, row.attribution_agent = as_text(came.get("requestId")), as_text(call.get("source"))
        row.agent_id = reply_id = row.request_id or row.uuid or ""
        message = Message(model=as_text(came.get("model") or sent.get("model")), usage=came["usage"])
        exchange = self._exchange(row, reply_id, message, gap, number, is_linked=True)
        runs = dig(sent, "from", "runs")
        if exchange.is_summary_call and isinstance(runs, list) and runs:
            exchange.agent = as_text(dig(runs[0], "agentId"))
        self._responses.setdefault(reply_id, _Response(exchange, gap, message, None))

    def finish(self) -> Iterator[Exchange]:
        requests = LoggedRequests(self._lines) if self._has_requests else None
        for response in self._responses.values():
            exchange, message = response.exchange, response.message
            facts = {
                "model": message.model,
                "stop_details": message.stop_details,
                "content": list(response.refusals),
            }
            exchange.reply.usage = parse_usage(message.usage, facts) if message.usage else None
            if message.diagnostics:
                exchange.reply.miss_reason = miss_reason({"diagnostics": message.diagnostics})
            if requests and (logged := requests.rebuild(response.request_ref or "")):
                exchange.body, exchange.is_usage_only, exchange.url = logged.body, False, "/v1/messages"
                with suppress(BadRecordError):
                    exchange.started = parse_time(logged.time) or exchange.started
            yield exchange


FORMAT = Format(
    name=NAME,
    recognise=_is_own_row,
    reader=Transcript,
    split_line=split_line,
    side_files=r"/agent-[^/]*\.meta\.json$|/sessions-index\.json$|/[0-9a-f-]{36}/tool-results$",
    blind_spots=_BLIND_SPOTS,
    note="Transcripts leave out most side calls, failed attempts and the attribution block. A full "
    "capture adds them, and gives buckets and causes where the client logged usage alone.",
)
