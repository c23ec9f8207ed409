"""The profile's records as JSON, JSON Lines and telemetry events, and the schemas of both."""

from collections.abc import Iterator
from typing import Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from prefix_audit.accounts.frames import CountMethod
from prefix_audit.jsonio import Json, present
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.record import SCHEMA_VERSION, Record

_encode = msgspec.json.Encoder().encode


class _Camel(Struct, rename="camel"):
    pass


Part = TypeVar("Part", bound=_Camel)


class EventTokenizer(_Camel):
    provider: str
    model_id: str
    count_method: CountMethod


class EventSegment(_Camel):
    id: str
    type: Literal["system", "tools", "mcp", "project_context", "task_state", "live_window", "metadata"]
    tokens: int
    hmac: str
    cacheable: bool
    stability: Literal["static", "semi_static", "dynamic"]
    redaction: Literal["hash_only", "metadata_only", "redacted_sample"]


class EventDiff(_Camel):
    changed_segments: list[str]
    churn_tokens: int
    churn_ratio: float


class EventCache(_Camel):
    expected_hit: bool
    actual_hit: bool | Literal["unknown"]
    cache_layer: Literal["gateway", "provider", "local_kv"]
    miss_reason: str | UnsetType = UNSET
    read_tokens: int | UnsetType = UNSET
    write_tokens: int | UnsetType = UNSET
    token_source: str | UnsetType = UNSET


class EventAdapter(_Camel):
    role_rewrite_count: int
    stripped_attribution_blocks: int
    reserved_keyword_blocks: int


class PromptTelemetryEvent(_Camel):
    """`diff` and `adapter` are absent where the capture holds usage and no request."""

    schema_version: int
    key_id: str
    request_id: str
    provider: str
    model: str
    tokenizer: EventTokenizer
    segments: list[EventSegment]
    cache: EventCache
    diff: EventDiff | UnsetType = UNSET
    adapter: EventAdapter | UnsetType = UNSET


def _event(record: Record, analysis: Analysis) -> PromptTelemetryEvent:
    """The event is the record's own fields under the spec's names, less those that are null."""
    cache = record.cache
    facts = present(**msgspec.structs.asdict(cache)) | {"expected_hit": bool(cache.expected_hit)}
    return PromptTelemetryEvent(
        SCHEMA_VERSION,
        record.key_id,
        record.request_id or analysis.audit.namer.hidden(str(record.source)),
        record.provider,
        record.model or "",
        _select(EventTokenizer, msgspec.structs.asdict(record.tokenizer)),
        [_select(EventSegment, msgspec.structs.asdict(each)) for each in record.segments],
        _select(EventCache, facts),
        _select(EventDiff, facts) if record.adapter else UNSET,
        _select(EventAdapter, msgspec.structs.asdict(record.adapter)) if record.adapter else UNSET,
    )


def _select(part: type[Part], facts: Json) -> Part:
    return part(**{name: facts[name] for name in part.__struct_fields__ if name in facts})


def as_lines(analysis: Analysis, options: ReportOptions) -> Iterator[bytes]:
    return (_encode(record) + b"\n" for record in analysis.records())


def as_telemetry(analysis: Analysis, options: ReportOptions) -> Iterator[bytes]:
    return (_encode(_event(record, analysis)) + b"\n" for record in analysis.records())


def as_json(analysis: Analysis, options: ReportOptions) -> Iterator[bytes]:
    summary = msgspec.json.format(_encode(analysis.advised_summary))
    yield b'{\n"schema_version": %d,\n"summary": %s,\n"records": [' % (SCHEMA_VERSION, summary)
    for index, record in enumerate(analysis.records()):
        yield (b",\n" if index else b"\n") + _encode(record)
    yield b"\n]}\n"


def schemas() -> dict[str, Json]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    types = {"profile-record": Record, "telemetry-event": PromptTelemetryEvent}
    return {name: dialect | msgspec.json.schema(type) for name, type in types.items()}


def as_it_is(result: object, options: ReportOptions) -> list[bytes]:
    return [msgspec.json.format(msgspec.json.encode(result)), b"\n"]
