"""OpenTelemetry spans and events as OTLP JSON, with the GenAI conventions. Each line is a batch."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson
from msgspec import structs

from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.captures.formats.base import Context, Format, Found, Reader
from prefix_audit.captures.formats.gateways import litellm
from prefix_audit.captures.formats.gateways.layout import CUT_REQUEST, Layout, assemble, at, text_at, whole
from prefix_audit.dialects.base import objects
from prefix_audit.errors import BadRecordError
from prefix_audit.jsonio import Json, as_object, as_text, dig, present, without

_MODEL = "litellm.provider.model gen_ai.request.model gen_ai.response.model"
# Agents' and tools' spans repeat the usage of the calls inside them.
_OPERATIONS = {"chat", "text_completion", "generate_content", *litellm.ENDPOINTS}
# LiteLLM puts the request as it was sent into a child span, each field as Python prints it.
_RAW_SPAN, _RAW_FIELDS = "raw_gen_ai_request", "raw_request"
_REPLY_FIELDS = ("id", "choices", "usage", "content", "object", "created", "type", "role", "output")
_MOST_WAITING = 200
# A collector writes all its signals to one file. Where each keeps its scopes, and they their items:
_SIGNALS = {
    "resourceSpans": ("scopeSpans", "spans"),
    "resourceLogs": ("scopeLogs", "logRecords"),
    "resourceMetrics": ("scopeMetrics", "metrics"),
}
_NO_ATTRIBUTES = "LiteLLM ended this call's span before it added the usage; its payload or spend logs have it"


def _value(typed: Any) -> Any:
    kind, value = next(iter(as_object(typed).items()), ("", None))
    if kind == "arrayValue":
        return [_value(each) for each in objects(dig(value, "values"), "values")]
    return _attributes(dig(value, "values")) if kind == "kvlistValue" else value


def _attributes(pairs: Any) -> Json:
    return {as_text(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs, "attributes")}


@lru_cache(maxsize=16)
def _literal(text: str) -> Any:
    """None for text that was cut off."""
    try:
        return orjson.loads(orjson.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _raw_body(attributes: Json) -> Json:
    body = {}
    for name, value in attributes.items():
        if name.startswith("llm.") and (field := name.split(".", 2)[-1]) not in _REPLY_FIELDS:
            is_printed = isinstance(value, str) and value.startswith(("[{", "{'", "['", "[]", "{}"))
            body[field] = _literal(value) if is_printed else value
            if is_printed and body[field] is None:
                raise BadRecordError(CUT_REQUEST)
    return body


def _content(part: Json) -> Json:
    is_text = part.get("type") == "text" and "content" in part
    return without(part, "content") | {"text": part["content"]} if is_text else part


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _chat_messages(message: Json) -> Iterator[Json]:
    if "parts" not in message:
        yield message
        return
    content, calls = [], []
    for part in objects(message["parts"], "parts"):
        if part.get("type") == "tool_call_response":
            result = _as_text(part.get("response", part.get("result")))
            yield {"role": "tool", "tool_call_id": part.get("id"), "content": result}
        elif part.get("type") == "tool_call":
            function = {"name": part.get("name"), "arguments": _as_text(part.get("arguments"))}
            calls.append({"id": part.get("id"), "type": "function", "function": function})
        else:
            content.append(_content(part))
    if content or calls:
        yield present(role=message.get("role"), content=content, tool_calls=calls or None)


def _body(span: Json, context: Context) -> Json | None:
    model = text_at(span, _MODEL)
    if _RAW_FIELDS in span:
        return _raw_body(span[_RAW_FIELDS]) | {"model": model}
    logged = objects(whole(at(span, "gen_ai.input.messages")), "gen_ai.input.messages")
    messages = [each for message in logged for each in _chat_messages(message)]
    system = whole(at(span, "gen_ai.system_instructions"))
    parts = [{"type": "text", "text": system}] if isinstance(system, str) else objects(system, "instructions")
    if messages and (texts := [each for each in map(_content, parts) if each.get("text")]):
        messages.insert(0, {"role": "system", "content": texts})
    return assemble(model, messages, present(tools=whole(at(span, "gen_ai.tool.definitions"))))


def _status(span: Json) -> object:
    has_failed = dig(span, "status", "code") in (2, "STATUS_CODE_ERROR") or at(span, "error.type")
    stated = text_at(span, "http.response.status_code")
    return (stated if stated >= "400" else "failed") if has_failed else 200


def _is_call(span: Json) -> bool:
    operation = text_at(span, "gen_ai.operation.name llm.request.type")
    return operation in _OPERATIONS and bool(text_at(span, _MODEL))


_LAYOUT = Layout(
    name="OTLP",
    is_mine=_is_call,
    rebuild=_body,
    usage=lambda span: (
        _literal(text_at(span, "metadata.usage_object")) if "metadata.usage_object" in span else None
    ),
    total_input="gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens",
    cache_read="gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens "
    "gen_ai.usage.input_tokens.cached",
    cache_write="gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_write.input_tokens "
    "gen_ai.usage.cache_creation_input_tokens",
    output="gen_ai.usage.output_tokens gen_ai.usage.completion_tokens",
    usd="gen_ai.cost.total_cost gen_ai.usage.cost",
    status=_status,
    error="status.message error.type",
    started="startTimeUnixNano timeUnixNano observedTimeUnixNano",
    headers=lambda span: _literal(text_at(span, "metadata.requester_custom_headers") or "{}"),
    model=_MODEL,
    provider=lambda span: text_at(span, "gen_ai.provider.name gen_ai.system").removeprefix("aws."),
    request_id="gen_ai.response.id spanId",
    reply_id="gen_ai.response.id",
    session="gen_ai.conversation.id session.id",
    # On the span of a server, the address is the gateway's own.
    route=(
        lambda span: (
            at(span, "hidden_params.model_id hidden_params.api_base")
            or (None if span.get("kind") in (2, "SPAN_KIND_SERVER") else at(span, "server.address"))
        ),
    ),
    team="metadata.user_api_key_team_alias metadata.user_api_key_team_id",
    user="metadata.user_api_key_user_id user.id enduser.id",
    project="service.name",
    key_alias="metadata.user_api_key_alias",
    key_hash="metadata.user_api_key_hash",
    may_omit_system=lambda span: _RAW_FIELDS not in span,
    may_omit_markers=lambda span: _RAW_FIELDS not in span,
)


def _is_batch(record: Json) -> bool:
    return not record.keys().isdisjoint(_SIGNALS)


def _spans(batch: Json) -> Iterator[Json]:
    """Each span or event as one flat record, with its own attributes over its resource's."""
    for signal, (scopes, items) in _SIGNALS.items():
        for resource in objects(batch.get(signal), signal):
            shared = _attributes(dig(resource, "resource", "attributes"))
            for scope in objects(resource.get(scopes), scopes):
                for span in objects(scope.get(items), items):
                    yield shared | _attributes(span.get("attributes")) | without(span, "attributes")


class _SpanReader(Reader):
    """A batch has no lines, so a call's place is its number among the file's calls."""

    def __init__(self) -> None:
        self._calls = 0
        # By their parent's id, which ends later and so may come in a later batch.
        self._raw_spans: dict[str, tuple[Source, Json]] = {}

    def feed(self, record: Json, context: Context) -> Found | None:
        return self._read(list(_spans(record)), context) if _is_batch(record) else None

    def _read(self, spans: list[Json], context: Context) -> Iterator[Exchange | Skipped]:
        for span in spans:
            if span.get("name") == _RAW_SPAN:
                self._raw_spans[text_at(span, "parentSpanId")] = context.source, span
        for span in sorted(filter(_is_call, spans), key=lambda span: text_at(span, _LAYOUT.started)):
            self._calls += 1
            place = Source(context.source.file, self._calls)
            try:
                yield self._exchange(span, structs.replace(context, source=place))
            except BadRecordError as error:
                yield Skipped(place, str(error))
        while len(self._raw_spans) > _MOST_WAITING:
            yield Skipped(self._raw_spans.pop(next(iter(self._raw_spans)))[0], _NO_ATTRIBUTES)

    def _exchange(self, span: Json, context: Context) -> Exchange:
        if raw := self._raw_spans.pop(text_at(span, "spanId"), None):
            span[_RAW_FIELDS] = raw[1]
        exchange = _LAYOUT.exchange(span, context)
        if exchange.body and not raw:
            exchange.blind_spots |= {BlindSpot.KEY_ORDER}
        if "startTimeUnixNano" not in span:
            exchange.blind_spots |= {BlindSpot.START_TIME}
        if "metadata.user_api_key_hash" in span:
            exchange.side, exchange.gateway = "gateway", litellm.PAYLOAD.name
        return exchange

    def finish(self) -> Found:
        return [Skipped(source, _NO_ATTRIBUTES) for source, _ in self._raw_spans.values()]


FORMAT = Format(
    name=_LAYOUT.name,
    recognise=_is_batch,
    reader=_SpanReader,
    note="Traces may be sampled, and unless they hold the raw request they omit its cache markers and often "
    "its system prompt and tools.",
)
