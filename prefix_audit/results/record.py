"""The per-request record that scripts rely on. Its JSON Schema is generated from these types."""

from datetime import UTC, datetime
from functools import cache
from typing import Literal

from msgspec import Struct

from prefix_audit.accounts.findings import Adapter, Finding
from prefix_audit.accounts.layout import KEY_TYPES, Layout, Leaf, all_leaves
from prefix_audit.accounts.ledger import Entry
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.cache.profiles import Profile
from prefix_audit.captures.exchange import Source
from prefix_audit.jsonio import digest
from prefix_audit.prefix.segments import KINDS
from prefix_audit.privacy.names import Namer
from prefix_audit.threads.turn import Change, Turn
from prefix_audit.tokens.counter import ESTIMATE

SCHEMA_VERSION = 1
# Changes when the canonical form does, and with it the HMACs of equal requests.
ADAPTER_VERSION = "1"

CountMethod = Literal["provider_usage", "provider_count_tokens", "local_tokenizer", "diff_estimate"]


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


def iso_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def count_method(turn: Turn) -> CountMethod:
    if turn.request.usage:
        return "provider_usage"
    return "diff_estimate" if turn.request.counter in (ESTIMATE, "") else "local_tokenizer"


def first_change(change: Change | None) -> FirstChange | None:
    return FirstChange(change.path, change.segment) if change else None


def _policy(profile: Profile) -> str:
    if profile.cache_boundary_policy == "anthropic_cache_control":
        return "anthropic_cache_control"
    return "kv_reuse_hint" if profile.is_local else "gateway_prefix_cache"


class RecordMaker:
    def __init__(self, namer: Namer) -> None:
        self._namer, self._key_id = namer, namer.key_id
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

    def _cache(self, entry: Entry, profile: Profile) -> Cache:
        request, verdict, usage = entry.turn.request, entry.turn.verdict, entry.turn.request.usage
        result = Cache(
            cache_layer=profile.layer,
            read_tokens=usage.read if usage else None,
            write_tokens=usage.write if usage else None,
            token_source=usage.source if usage else None,
            ttft_ms=request.ttft_ms,
        )
        if entry.accounts and entry.churn:
            result.cacheable_prefix_tokens = entry.churn.cacheable_tokens
            result.uncacheable_dynamic_tokens = entry.accounts.buckets["dynamic_uncacheable"]
            result.stable_prefix_hmac = self._key_hmacs(entry.accounts.layout)[-1]
            result.changed_segments = list(entry.churn.segments)
            result.churn_tokens, result.churn_ratio = entry.churn.tokens, entry.churn.ratio
        if verdict:
            result.expected_hit, result.expected_read_tokens = verdict.expected_hit, verdict.expected_read
            result.actual_hit = "unknown" if verdict.actual_hit is None else verdict.actual_hit
            result.miss_reason, result.first_change = verdict.reason, first_change(verdict.first_change)
            result.lost_tokens, result.lost_usd = verdict.lost_tokens, entry.lost_usd
            result.avoidable, result.conditional = verdict.is_avoidable, verdict.is_conditional
            result.further_causes = verdict.further_causes
        return result

    def record(self, entry: Entry, profile: Profile) -> Record:
        turn, request, accounts = entry.turn, entry.turn.request, entry.accounts
        model = self._model(request.model) if request.model else None
        segments, tokens, key = [], Tokens(entry.total), None
        if accounts and turn.outcome:
            segments = [self._segment(leaf, profile) for leaf in all_leaves(accounts, turn.outcome.prompt)]
            tokens = Tokens(entry.total, sum(segment.tokens for segment in segments), **accounts.buckets)
            system, tools, mcp, project, _ = self._key_hmacs(accounts.layout)
            key = Key(turn.provider, model or "", system, tools, mcp, project, ADAPTER_VERSION)
        return Record(
            schema_version=SCHEMA_VERSION,
            key_id=self._key_id,
            source=request.source,
            previous=turn.previous.request.source if turn.previous else None,
            request_id=request.request_id,
            timestamp=iso_time(request.started),
            status=request.status,
            provider=turn.provider,
            model=model,
            client_version=request.client_version,
            session=request.session,
            thread=turn.thread,
            scope=request.scope,
            incomplete=not turn.is_whole,
            tokenizer=Tokenizer(turn.provider, model or "", count_method(turn)),
            tokens=tokens,
            segments=segments,
            key=key,
            cache=self._cache(entry, profile),
            cost_usd=entry.usd,
            adapter=entry.adapter,
            stability_score=entry.terms.score if entry.terms else None,
            score_terms=entry.terms,
            findings=entry.findings,
        )
