"""The per-request record that scripts rely on. Its JSON Schema is generated from these types."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Literal

from msgspec import Struct

from prefix_audit.accounts.findings import Adapter, Finding
from prefix_audit.accounts.frames import CountMethod, count_method, total_input
from prefix_audit.accounts.layout import KEY_TYPES, Layout, Leaf, all_leaves
from prefix_audit.accounts.ledger import Inspection, Ledger
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.cache.profiles import Profile
from prefix_audit.captures.exchange import Source
from prefix_audit.codes import MissClass
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import KINDS
from prefix_audit.verdicts.types import Change, Evidence, Judged, ReadStop, Side

SCHEMA_VERSION = 1
# Changes when the canonical form does, and with it the HMACs of equal requests.
ADAPTER_VERSION = "1"


class Tokenizer(Struct):
    provider: str
    model_id: str
    count_method: CountMethod


class Tokens(Struct):
    """The buckets are null where the capture holds usage and no request."""

    total_input: int | None
    leaf_segments_sum: int | None = None
    system_total: int | None = None
    claude_code_builtin: int | None = None
    project_context_total: int | None = None
    claude_md: int | None = None
    tools: int | None = None
    mcp: int | None = None
    task_state: int | None = None
    live_window: int | None = None
    dynamic_uncacheable: int | None = None
    overhead: int | None = None


class Segment(Struct):
    id: str
    type: str
    tokens: int
    hmac: str
    cacheable: bool
    stability: str
    provider_policy: str
    redaction: Literal["hash_only", "metadata_only", "redacted_sample"]


class Key(Struct):
    provider: str
    model: str
    system_hmac: str
    tool_schema_hmac: str
    mcp_descriptor_hmac: str
    project_context_hmac: str
    adapter_version: str


class FirstChange(Struct):
    path: str
    segment: str | None


class Cache(Struct, kw_only=True):
    cacheable_prefix_tokens: int | None = None
    uncacheable_dynamic_tokens: int | None = None
    stable_prefix_hmac: str | None = None
    changed_segments: list[str] | None = None
    churn_tokens: int | None = None
    churn_ratio: float | None = None
    cache_layer: str
    expected_hit: bool | None = None
    expected_read_tokens: int | None = None
    actual_hit: bool | Literal["unknown"] = "unknown"
    read_tokens: int | None
    write_tokens: int | None
    token_source: str | None
    ttft_ms: float | None
    miss_reason: str | None = None
    first_change: FirstChange | None = None
    lost_tokens: int | None = None
    lost_usd: float | None = None
    avoidable: bool | None = None
    conditional: bool | None = None
    further_causes: tuple[str, ...] = ()
    miss_class: MissClass | None = None
    evidence: Evidence | None = None
    trigger: str | None = None
    likely: bool | None = None
    read_stopped: ReadStop | None = None
    introduced_by: Side | None = None


class Record(Struct, kw_only=True):
    """One inference request."""

    schema_version: int
    key_id: str
    source: Source
    previous: Source | None
    request_id: str | None
    timestamp: str | None
    status: int | None
    provider: str
    model: str | None
    client_version: str | None
    session: str | None
    thread: str
    scope: str | None
    incomplete: bool
    tokenizer: Tokenizer
    tokens: Tokens
    segments: list[Segment]
    key: Key | None
    cache: Cache
    cost_usd: float | None
    adapter: Adapter | None
    stability_score: float | None
    score_terms: ScoreTerms | None
    findings: list[Finding]
    route: str | None = None


def iso_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def first_change(change: Change | None) -> FirstChange | None:
    return FirstChange(change.path, change.segment) if change else None


def _policy(profile: Profile) -> str:
    if profile.cache_boundary_policy == "anthropic_cache_control":
        return "anthropic_cache_control"
    return "kv_reuse_hint" if profile.is_local else "gateway_prefix_cache"


class RecordMaker:
    def __init__(self, ledger: Ledger) -> None:
        namer = ledger.audit.namer
        self._ledger, self._key_id = ledger, namer.key_id
        self._model, self._hmac, self._key_hmacs = cache(namer.model), cache(namer.hmac), cache(self._hmacs)

    def _hmacs(self, layout: Layout) -> list[str]:
        digests = [digest(type.encode(), layout.key_digest(type)) for type in KEY_TYPES]
        return [self._hmac(value) for value in (*digests, digest(*digests))]

    def _segment(self, leaf: Leaf, profile: Profile) -> Segment:
        kind = KINDS[leaf.kind]
        is_named = leaf.label and not leaf.label.startswith("hmac:")
        return Segment(
            leaf.id,
            kind.type,
            leaf.tokens,
            self._hmac(leaf.digest),
            kind.cacheable,
            kind.stability,
            _policy(profile) if kind.cacheable else "none",
            "metadata_only" if is_named else "hash_only",
        )

    def _cache(self, judged: Judged, inspection: Inspection | None, lost_usd: float | None) -> Cache:
        request, verdict, usage = judged.request, judged.verdict, judged.request.usage
        result = Cache(
            cache_layer=judged.destination.profile.layer,
            read_tokens=usage.read if usage else None,
            write_tokens=usage.write if usage else None,
            token_source=usage.source if usage else None,
            ttft_ms=request.ttft_ms,
        )
        if inspection:
            accounts, churn = inspection.accounts, inspection.churn
            result.cacheable_prefix_tokens = churn.cacheable_tokens
            result.uncacheable_dynamic_tokens = accounts.fixed_buckets["dynamic_uncacheable"]
            result.stable_prefix_hmac = self._key_hmacs(accounts.layout)[-1]
            result.changed_segments = list(churn.segments)
            result.churn_tokens, result.churn_ratio = churn.tokens, churn.ratio
        if verdict:
            result.expected_hit, result.expected_read_tokens = verdict.expected_hit, verdict.expected_read
            result.actual_hit = "unknown" if verdict.actual_hit is None else verdict.actual_hit
            result.miss_reason, result.first_change = verdict.reason, first_change(verdict.first_change)
            result.lost_tokens, result.lost_usd = verdict.lost_tokens, lost_usd
            result.avoidable, result.conditional = verdict.is_avoidable, verdict.is_conditional
            result.further_causes, result.miss_class = verdict.further_causes, verdict.miss_class
            result.evidence, result.trigger, result.likely = (
                verdict.evidence,
                verdict.trigger,
                verdict.is_likely,
            )
            result.read_stopped, result.introduced_by = verdict.read_stopped, verdict.introduced_by
        return result

    def _record(
        self, judged: Judged, inspection: Inspection | None, usd: float | None, lost_usd: float | None
    ) -> Record:
        turn, request, provider = judged.turn, judged.request, judged.destination.provider
        model, total = self._model(request.model) or None, total_input(judged)
        segments, tokens, key = [], Tokens(total), None
        if inspection:
            accounts, profile = inspection.accounts, judged.destination.profile
            segments = [self._segment(leaf, profile) for leaf in all_leaves(accounts, inspection.prompt)]
            tokens = Tokens(total, sum(segment.tokens for segment in segments), **accounts.buckets)
            system, tools, mcp, project, _ = self._key_hmacs(accounts.layout)
            key = Key(provider, model or "", system, tools, mcp, project, ADAPTER_VERSION)
        return Record(
            schema_version=SCHEMA_VERSION,
            key_id=self._key_id,
            source=request.source,
            previous=turn.previous.request.source if turn.previous else None,
            request_id=request.request_id,
            timestamp=iso_time(request.started),
            status=request.status,
            provider=provider,
            model=model,
            client_version=request.client_version,
            session=request.session,
            thread=turn.thread,
            scope=request.scope,
            incomplete=not turn.is_whole,
            tokenizer=Tokenizer(provider, model or "", count_method(request)),
            tokens=tokens,
            segments=segments,
            key=key,
            cache=self._cache(judged, inspection, lost_usd),
            cost_usd=usd,
            adapter=inspection.adapter if inspection else None,
            stability_score=inspection.terms.score if inspection else None,
            score_terms=inspection.terms if inspection else None,
            findings=inspection.findings if inspection else [],
            route=request.route,
        )

    def records(self) -> Iterator[Record]:
        ledger = self._ledger
        dollars = (ledger.costs[name].to_list() for name in ("cost_usd", "lost_usd"))
        return map(self._record, ledger.judged, ledger.inspections, *dollars)
