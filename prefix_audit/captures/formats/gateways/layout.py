"""Read a log's records by a table of where it keeps each fact.

A place is written as dotted paths with spaces between them, and the first that holds a value wins.
A path also leads through JSON that is stored as text, as exports of a database have it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import orjson
from msgspec import Struct

from prefix_audit import dialects
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import (
    CREDENTIAL,
    Exchange,
    field_at,
    is_failure,
    parse_amount,
    parse_headers,
    parse_status,
    parse_time,
)
from prefix_audit.captures.formats.base import Context, Format
from prefix_audit.captures.formats.named_fields import checked_format, named_usage
from prefix_audit.captures.replies import read_reply
from prefix_audit.captures.reply import Reply
from prefix_audit.dialects.usage import parse_usage
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, exact_json, present

# Paths, or a function for what paths cannot say.
Place = str | Callable[[Json], Any]
# What LiteLLM leaves where it shortened a value, in its own logs and in those that it feeds.
_CUT_MARKS = (b"(litellm_truncated ", b"base64_data truncated: ", b"...truncated by litellm")
_EMPTY: tuple[Any, ...] = ("", {}, [], "{}")
CUT_REQUEST = "its request is cut off"
_COUNT = re.compile(r"(\d{1,10})(?:\.0)?")
_REDACTED = "redacted-by-litellm"


class Layout(Struct, frozen=True, kw_only=True):
    name: str
    is_mine: Callable[[Json], bool]
    # The fields of an envelope that may hold the record.
    inside: tuple[str, ...] = ()
    # False for embeddings and the like, and for answers from the gateway's own response cache.
    is_inference: Callable[[Json], bool] = lambda record: True
    # The request as it was sent.
    body: Place = ""
    # Failing that, the request from the parts that the log keeps. See `assemble`.
    rebuild: Callable[[Json, Context], Json | None] = lambda record, context: None
    response: Place = ""
    # For a response without usage: an object of an API's own, or else single counts.
    usage: Place = ""
    total_input: Place = ""
    uncached_input: Place = ""
    cache_read: Place = ""
    cache_write: Place = ""
    output: Place = ""
    usd: Place = ""
    status: Place = ""
    error: Place = ""
    started: Place = ""
    first_token_at: Place = ""
    first_token_ms: Place = ""
    url: Place = ""
    headers: Place = ""
    model: Place = ""
    provider: Place = ""
    request_id: Place = ""
    reply_id: Place = ""
    session: Place = ""
    # Together, all of these name the route.
    route: tuple[Place, ...] = ()
    team: Place = ""
    user: Place = ""
    project: Place = ""
    key_alias: Place = ""
    key_hash: Place = ""
    # What a request with a body cannot show.
    blind_spots: frozenset[BlindSpot] = frozenset()
    may_omit_system: Callable[[Json], bool] = lambda record: False
    may_omit_markers: Callable[[Json], bool] = lambda record: False
    # Empty for the log of a tracing tool or a provider, which does not stand between two sides.
    gateway: str = ""
    note: str = ""
    sticky_setting: str = ""

    def format(self, **facts: Any) -> Format:
        return checked_format(
            self.name,
            lambda record, context: [self.exchange(self._entry(record), context)],
            (lambda record: self.is_mine(self._entry(record))) if self.inside else self.is_mine,
            note=self.note,
            sticky_setting=self.sticky_setting,
            **facts,
        )

    def _entry(self, record: Json) -> Json:
        for name in self.inside:
            if name in record and self.is_mine(entry := as_object(parsed(record[name]))):
                return entry
        return record

    def exchange(self, record: Json, context: Context) -> Exchange:
        if not self.is_inference(record):
            return Exchange(context.source, self.name)
        status, reply = self._reply(record, context)
        body, blind_spots = self._body(record, context)
        if body is None and not (reply.usage or reply.has_failed):
            raise BadRecordError("it has neither a whole request nor usage")
        model = text_at(record, self.model)
        if body is None and not (model or reply.has_failed or (reply.usage and reply.usage.model)):
            raise BadRecordError("it names no model, like a row of totals")
        time_field = context.fields.time
        started = parse_time(field_at(record, time_field) if time_field else at(record, self.started))
        answered = None if time_field else parse_time(at(record, self.first_token_at))
        if started and (wait_ms := parse_amount(at(record, self.first_token_ms))):
            answered = started + wait_ms / 1000
        if started and answered and answered > started and not reply.has_failed:
            reply.ttft_ms = round((answered - started) * 1000, 1)
        return Exchange(
            context.source,
            self.name,
            body,
            reply,
            url=text_at(record, self.url),
            headers=parse_headers(parsed(at(record, self.headers))),
            status=status,
            started=started,
            answered=answered,
            request_id=text_at(record, self.request_id),
            provider=text_at(record, self.provider),
            model=model,
            session=text_at(record, self.session),
            is_usage_only=body is None,
            route=" ".join(filter(None, (text_at(record, part) for part in self.route))) or reply.route,
            owner=self._owner(record),
            side="gateway" if self.gateway else "",
            gateway=self.gateway,
            stated_usd=parse_amount(at(record, self.usd)),
            blind_spots=blind_spots,
            record=record,
        )

    def _reply(self, record: Json, context: Context) -> tuple[int | None, Reply]:
        stated, response = at(record, self.status), at(record, self.response)
        if is_failure(stated):
            return parse_status(stated), read_reply(at(record, self.error) or response, has_failed=True)
        reply = read_reply(response)
        reply.id = reply.id or text_at(record, self.reply_id)
        reply.usage = (
            named_usage(record, context)
            or reply.usage
            or parse_usage(as_object(parsed(at(record, self.usage))))
            or parse_usage(self._counts(record))
        )
        return parse_status(stated) or (None if stated is None else 200), reply

    def _counts(self, record: Json) -> Json:
        total, uncached, read, write, output = (
            _count(at(record, place))
            for place in (
                self.total_input,
                self.uncached_input,
                self.cache_read,
                self.cache_write,
                self.output,
            )
        )
        if total is not None and total < (read or 0) + (write or 0):
            # Some tracing libraries pass on Anthropic's input count as the total.
            total, uncached = None, total
        return present(
            prompt_tokens=total,
            input_tokens=uncached,
            cache_read_input_tokens=read,
            cache_creation_input_tokens=write,
            output_tokens=output,
        )

    def _body(self, record: Json, context: Context) -> tuple[Json | None, frozenset[BlindSpot]]:
        """A body that is cut off or redacted is no body: its usage still makes a bill."""
        try:
            body = context.decoder.embedded(at(record, self.body))
            if not dialects.is_request_body(body):
                body = self.rebuild(record, context)
        except BadRecordError:
            return None, frozenset([BlindSpot.TRUNCATED_STRINGS])
        if not body or not dialects.is_request_body(body) or _is_redacted(body):
            return None, frozenset()
        text, found = exact_json(body), set(self.blind_spots)
        if any(mark in text for mark in _CUT_MARKS):
            found.add(BlindSpot.TRUNCATED_STRINGS)
        if self.may_omit_system(record) and (not _has_system(body) or _lacks_tools(body, text)):
            found.add(BlindSpot.SYSTEM_PROMPT)
        if self.may_omit_markers(record) and b'"cache_control"' not in text:
            found.add(BlindSpot.MARKERS)
        return body, frozenset(found)

    def _owner(self, record: Json) -> dict[str, str]:
        key = text_at(record, self.key_alias)
        if not key and (key_hash := text_at(record, self.key_hash)):
            key = CREDENTIAL + key_hash
        names = {kind: text_at(record, getattr(self, kind)) for kind in ("team", "user", "project")}
        return {kind: name for kind, name in (names | {"key": key}).items() if name}


def _count(value: Any) -> int | None:
    """A spreadsheet may have written 3750 as 3,750 or 3.750, and neither may pass for another number."""
    if value is None:
        return None
    if not (digits := _COUNT.fullmatch(str(value))):
        raise BadRecordError("a token count is not a plain whole number")
    return int(digits[1])


def _history(body: Json) -> list[Any]:
    items = body.get("messages", body.get("input"))
    return items if isinstance(items, list) else [{"content": items}]


def _is_redacted(body: Json) -> bool:
    items = _history(body)
    return not items or _REDACTED in (dig(items[0], "content"), dig(items[-1], "content"))


def _has_system(body: Json) -> bool:
    return bool(body.get("system") or body.get("instructions")) or (
        dig(_history(body)[0], "role") in ("system", "developer")
    )


def _lacks_tools(body: Json, text: bytes) -> bool:
    return "tools" not in body and (b'"tool_use"' in text or b'"tool_calls"' in text)


def assemble(model: str, messages: Any, settings: Json, url: str = "") -> Json | None:
    """A request from logged messages. Logs put a Messages request's system prompt first among them."""
    if not isinstance(messages, list) or not all(as_text(dig(each, "role")) for each in messages):
        return None
    body = settings | {"model": model, "messages": messages}
    opens_with_system = messages and messages[0]["role"] == "system" and "system" not in body
    if opens_with_system and dialects.detect(body, url) is dialects.anthropic.DIALECT:
        body |= {"system": messages[0].get("content"), "messages": messages[1:]}
    return body


@lru_cache(maxsize=4)
def _parsed_text(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return text


def parsed(value: Any) -> Any:
    return _parsed_text(value) if isinstance(value, str) and value.startswith(("{", "[")) else value


def whole(value: Any) -> Any:
    """Like `parsed`, for a part of a request: text that only begins as JSON was cut off."""
    if isinstance(result := parsed(value), str) and result.startswith(("{", "[")):
        raise BadRecordError(CUT_REQUEST)
    return result


@cache
def _paths(place: str) -> list[tuple[str, list[str]]]:
    return [(path, path.split(".")) for path in place.split()]


def at(record: Json, place: Place) -> Any:
    if not isinstance(place, str):
        return place(record)
    for path, keys in _paths(place):
        value = record.get(path)
        if value is None and keys[0] in record:
            value = record
            for key in keys:
                holder = value if isinstance(value, dict) else parsed(value)
                value = holder.get(key) if isinstance(holder, dict) else None
        if value is not None and value not in _EMPTY:
            return value
    return None


def text_at(record: Json, place: Place) -> str:
    value = at(record, place) if place else None
    return str(value) if type(value) is int else as_text(value)


def is_true(value: Any) -> bool:
    """Databases and CSV files hold booleans as text."""
    return str(value).lower() in ("true", "t", "1")
