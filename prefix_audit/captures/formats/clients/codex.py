"""Codex CLI's rollouts: each item of the conversation, and a row of usage after each response."""

import re
from collections.abc import Iterator
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit.captures.evidence import BlindSpot, Content, ContentKind, Event
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.captures.formats.base import Context, Format, Found, LineReader
from prefix_audit.captures.formats.clients.sizes import IMAGE_SIZE, text_size, value_size
from prefix_audit.captures.framing import UNUSABLE
from prefix_audit.captures.reply import Reply
from prefix_audit.captures.times import parse_time
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.jsonio import Json, as_object, as_text, dig

NAME = "Codex rollout"
_OWN_ROWS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_EVENTS = {
    "turn_aborted": Event.INTERRUPT,
    "thread_rolled_back": Event.REWIND,
    "error": Event.API_ERROR,
    "stream_error": Event.API_ERROR,
}
_SETTINGS = {
    "approval_policy": Event.PERMISSION_MODE,
    "sandbox_policy": Event.PERMISSION_MODE,
    "effort": Event.SETTING,
    "service_tier": Event.SETTING,
}
_INSTRUCTION_FILE = re.compile(r"# (\S+) instructions for (.+)")
_SKILL = re.compile(r"<skill>\s*<name>([^<]*)")
_CLIENTS_OWN_TEXT = re.compile(r"<[a-z]+_[a-z_]+>")
# A fork opens with a copy of its parent's rows, usage included, written in one burst.
_LONGEST_PAUSE_IN_A_COPY = 0.5


class _Request(Struct):
    """What is known of a request before its usage arrives."""

    contents: list[Content] = []
    events: list[Event] = []
    started: float | None = None
    answered: float | None = None


def _is_own_row(row: Json) -> bool:
    return row.get("type") in _OWN_ROWS and isinstance(row.get("payload"), dict) and "timestamp" in row


def _parts(value: Any) -> list[Json]:
    return [as_object(part) for part in value] if isinstance(value, list) else [{"text": value}]


def _size(value: Any) -> int:
    return sum(IMAGE_SIZE if "image_url" in part else value_size(part.get("text")) for part in _parts(value))


def _classify(text: str, role: Any) -> tuple[ContentKind, str]:
    if role == "assistant":
        return ContentKind.REPLY, ""
    if file := _INSTRUCTION_FILE.match(text):
        return ContentKind.INSTRUCTION_FILE, f"{file[2]}/{file[1]}"
    if skill := _SKILL.match(text):
        return ContentKind.SKILL, skill[1]
    is_prompt = role == "user" and not _CLIENTS_OWN_TEXT.match(text)
    return ContentKind.PROMPT if is_prompt else ContentKind.REMINDER, ""


def _counts(usage: Any) -> tuple[Any, ...]:
    return tuple(dig(usage, name) for name in ("input_tokens", "cached_input_tokens", "output_tokens"))


class Rollout(LineReader):
    _context: Context

    def __init__(self) -> None:
        self._meta: Json = {}
        self._settings: Json = {}
        self._exchanges: list[Exchange] = []
        self._tools: dict[str, str] = {}
        # A tool may return before the usage of the response that called it is written, so two are open.
        self._answering: _Request | None = None
        self._next = _Request()
        self._parent_id = self._last_reply = ""
        self._totals: tuple[Any, ...] = ()
        self._recent_counts: list[tuple[Any, ...]] = []
        self._copied_until: float | None = None

    def feed(self, record: Json, context: Context) -> Found | None:
        self._context = context
        return () if self._add(record, context.source.line) else None

    def feed_line(self, line: bytes, number: int) -> bool:
        try:
            return self._add(as_object(orjson.loads(line)), number)
        except (ValueError, *UNUSABLE):
            return False

    def _add(self, row: Json, line: int) -> bool:
        kind, payload = row.get("type"), row.get("payload")
        if not isinstance(kind, str) or not isinstance(payload, dict):
            return False
        time = parse_time(row.get("timestamp"))
        is_copy = self._is_copy(row, time)
        if kind == "session_meta":
            self._begin(payload, time)
        elif kind == "turn_context":
            self._apply(payload)
        elif kind == "response_item":
            self._add_item(payload, time, line)
        elif kind == "compacted":
            self._compact(payload, time, line)
        elif kind == "token_usage_record" and not is_copy:
            self._add_usage(payload.get("usage"), row, time, line)
        elif kind == "event_msg":
            self._add_event(row, time, line, is_copy=is_copy)
        return True

    def _begin(self, meta: Json, time: float | None) -> None:
        # The copy in a fork includes its parent's opening row.
        if self._copied_until is not None or meta.get("id") == self._meta.get("id"):
            return
        if self._meta:
            self._answering, self._next, self._parent_id, self._recent_counts = None, _Request(), "", []
        spawn = as_object(dig(meta, "source", "subagent", "thread_spawn"))
        self._meta = spawn | {key: value for key, value in meta.items() if value is not None}
        if meta.get("forked_from_id") or self._meta.get("parent_thread_id"):
            self._copied_until = time

    def _is_copy(self, row: Json, time: float | None) -> bool:
        if self._copied_until is None:
            return False
        ordinal, first_own = row.get("ordinal"), self._meta.get("subagent_history_start_ordinal")
        if isinstance(ordinal, int) and isinstance(first_own, int):
            is_copy = ordinal < first_own
        else:
            is_copy = (time or 0) < self._copied_until + _LONGEST_PAUSE_IN_A_COPY
        self._copied_until = max(self._copied_until, time or 0) if is_copy else None
        return is_copy

    def _apply(self, settings: Json) -> None:
        for name, event in _SETTINGS.items():
            if name in settings and self._settings.get(name, settings[name]) != settings[name]:
                self._next.events.append(event)
        self._settings |= settings

    def _add_event(self, row: Json, time: float | None, line: int, *, is_copy: bool) -> None:
        payload = row["payload"]
        kind = as_text(payload.get("type"))
        if kind in _EVENTS:
            self._next.events.append(_EVENTS[kind])
        elif kind == "thread_settings_applied":
            self._apply({"service_tier": dig(payload, "thread_settings", "service_tier")})
        elif kind == "token_count" and isinstance(info := payload.get("info"), dict):
            # The row is repeated whenever the rate limits are refreshed.
            before, self._totals = self._totals, _counts(info.get("total_token_usage"))
            if is_copy:
                self._drop_answer()
            elif self._totals != before or not any(before):
                self._add_usage(info.get("last_token_usage"), row, time, line)

    def _item_contents(self, item: Json, line: int) -> list[Content]:
        kind, call_id = as_text(item.get("type")), as_text(item.get("call_id"))
        if kind.endswith("_output"):
            size = _size(item.get("output") or item.get("tools"))
            return [Content(ContentKind.TOOL_RESULT, self._tools.get(call_id, ""), size, line)]
        if kind.endswith("_call"):
            name = self._tools[call_id] = as_text(item.get("name")) or kind.removesuffix("_call")
            size = sum(value_size(item.get(key)) for key in ("name", "arguments", "input", "action"))
            return [Content(ContentKind.TOOL_CALL, name, size, line)]
        if kind != "message":
            size = text_size(as_text(item.get("encrypted_content"))) * 3 // 4 or _size(item.get("content"))
            return [
                Content(ContentKind.THINKING if kind == "reasoning" else ContentKind.SUMMARY, "", size, line)
            ]
        return [
            Content(*_classify(as_text(part.get("text")), item.get("role")), _size([part]), line)
            for part in _parts(item.get("content"))
        ]

    def _add_item(self, item: Json, time: float | None, line: int) -> None:
        contents = self._item_contents(item, line)
        kinds = {each.kind for each in contents}
        if kinds & {ContentKind.REPLY, ContentKind.THINKING, ContentKind.TOOL_CALL}:
            self._open_answer(time)
            if ContentKind.REPLY in kinds:
                self._last_reply = as_text(_parts(item.get("content"))[-1].get("text"))
        else:
            if ContentKind.PROMPT in kinds:
                self._drop_answer()
                self._next.events.append(Event.NEW_PROMPT)
            if ContentKind.SKILL in kinds:
                self._next.events.append(Event.SKILL)
            self._next.started = time
        self._next.contents += (each for each in contents if each.size)

    def _open_answer(self, time: float | None) -> _Request:
        if not self._answering:
            self._answering, self._next = self._next, _Request()
            self._answering.answered = time
        return self._answering

    def _drop_answer(self) -> None:
        """A response that was cut short has no usage. What it added is charged to the next request."""
        if dropped := self._answering:
            dropped.contents += self._next.contents
            dropped.events += self._next.events
            self._answering, self._next = None, dropped

    def _add_usage(self, recorded: Any, row: Json, time: float | None, line: int) -> None:
        model = as_text(self._settings.get("model"))
        usage = parse_usage(
            as_object(recorded), {"model": model, "service_tier": self._settings.get("service_tier")}
        )
        # Recent versions write each response's usage twice, in two kinds of row.
        if not usage or _counts(recorded) in self._recent_counts:
            return
        self._recent_counts = [*self._recent_counts[-1:], _counts(recorded)]
        request, meta, self._answering = self._open_answer(time), self._meta, None
        thread, caller = as_text(meta.get("id")), as_text(meta.get("parent_thread_id"))
        kind_of_helper = dig(meta, "source", "subagent")
        reply_id = as_text(row["payload"].get("response_id")) or f"{thread} {time} {_counts(recorded)}"
        project = as_text(meta.get("cwd") or self._settings.get("cwd"))
        blind_spots = {
            BlindSpot.START_TIME: not request.started,
            BlindSpot.EARLIER_TURNS: meta.get("forked_from_id") and not self._parent_id,
        }
        self._exchanges.append(
            Exchange(
                Source(self._context.source.file, line),
                NAME,
                reply=Reply(reply_id, usage),
                status=200,
                started=request.started or request.answered,
                answered=request.answered,
                provider=as_text(meta.get("model_provider")) or "openai",
                model=model,
                client_version=as_text(meta.get("cli_version")),
                parent_id=self._parent_id,
                session=caller or thread,
                agent=thread if caller or kind_of_helper else "",
                agent_type=as_text(meta.get("agent_role") or kind_of_helper),
                events=tuple(dict.fromkeys(request.events)),
                is_usage_only=True,
                contents=tuple(request.contents),
                owner={"project": project} if project else {},
                blind_spots=frozenset(spot for spot, applies in blind_spots.items() if applies),
                record=row,
            )
        )
        self._parent_id = reply_id

    def _compact(self, compaction: Json, time: float | None, line: int) -> None:
        summary = as_text(compaction.get("message"))
        if self._exchanges:
            last = self._exchanges[-1]
            wrote_it = self._last_reply and summary.endswith(self._last_reply) and not self._answering
            if wrote_it or last.reply.id == compaction.get("compaction_response_id"):
                last.is_summary_call, self._parent_id = True, last.parent_id
        contents = [Content(ContentKind.SUMMARY, "", text_size(summary), line)] if summary else []
        for item in _parts(compaction.get("replacement_history") or []):
            if not summary or as_text(dig(_parts(item.get("content") or "")[0], "text")) != summary:
                contents += self._item_contents(item, line)
        self._answering, self._next = None, _Request(contents, [*self._next.events, Event.COMPACTION], time)

    def finish(self) -> Iterator[Exchange]:
        yield from self._exchanges


FORMAT = Format(
    name=NAME,
    recognise=_is_own_row,
    reader=Rollout,
    blind_spots=frozenset({BlindSpot.FAILED_ATTEMPTS, BlindSpot.SIDE_CALLS}),
    other_client="Codex",
    note="Codex's rollouts hold usage and no requests. Older versions leave out the calls that compact.",
)
