"""Compare two requests: what changed, where the cache breaks, and whether stabilizing would cure it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from importlib import import_module
from itertools import islice
from typing import Any

from msgspec import Struct, structs

from prefix_audit import codes
from prefix_audit.accounts.layout import Accountant
from prefix_audit.accounts.ledger import lost_usd
from prefix_audit.captures.exchange import Exchange, Skipped, Source
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader
from prefix_audit.captures.reply import Reply
from prefix_audit.diff.gateway import OneExchange, one_exchange
from prefix_audit.diff.segments import Compared, SegmentChange, SegmentDiffer
from prefix_audit.errors import AuditError, BadRecordError
from prefix_audit.fingerprints.builder import fingerprint_exchanges
from prefix_audit.fingerprints.triage import is_inference
from prefix_audit.fingerprints.types import Shard
from prefix_audit.ingest.workers import workers
from prefix_audit.jsonio import dig
from prefix_audit.pipeline import Setup, compare
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION
from prefix_audit.results.record import SCHEMA_VERSION, FirstChange, first_change
from prefix_audit.results.texts import Texts
from prefix_audit.stabilizer import stabilize
from prefix_audit.verdicts.remedies import remedy_for
from prefix_audit.verdicts.types import Change, Judged

# Misses that two requests can show though nothing in them changed.
_MECHANICS = (
    "ttl_expired",
    "lookback_exceeded",
    "parameter_changed",
    "concurrent_write",
    "provider_side",
    "system_message_hoisted",
    "route_changed",
    "no_checkpoint",
    "context_truncated",
)


class WireChange(Struct):
    code: str
    path: str
    segment: str | None
    details: dict[str, Any]


class Diff(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    key_id: str
    before: Source
    after: Source
    provider: str
    provider_reason: str
    before_tokens: int
    after_tokens: int
    token_delta: int
    tokens_are_recorded: bool
    # What the later request adds after the earlier one's end; null where it rewrites the history.
    appended_tokens: int | None
    miss_reason: str | None
    remedy: str | None
    conditional: bool
    first_change: FirstChange | None
    # Tokens before the first change.
    shared_tokens: int
    lost_tokens: int | None
    lost_usd: float | None
    cured_by_stabilizing: bool | None
    shared_tokens_if_stabilized: int | None
    changes: list[SegmentChange]
    wire_changes: list[WireChange]
    # Set where the two are one exchange on both sides of a gateway. Neither then misses the other's cache.
    gateway: OneExchange | None

    @property
    def has_change(self) -> bool:
        return bool(self.changes or (self.gateway and self.gateway.alterations)) or any(
            not (self.conditional and each.segment == ATTRIBUTION) for each in self.wire_changes
        )


def pick_requests(source: Input, lines: set[int], setup: Setup) -> Iterator[Exchange]:
    """The inference requests at those lines or, with none given, the first two of the input."""
    items = CaptureReader(setup.read.namer, setup.read.fields).read(source, lines)
    missing, skipped = set(lines), None
    requests = 0
    for item in items:
        if isinstance(item, Skipped) and (item.source.line in lines or not lines):
            skipped = skipped or item
        elif isinstance(item, Exchange) and is_inference(item) and (item.source.line in lines or not lines):
            missing.discard(item.source.line)
            requests += 1
            yield item
            if not missing if lines else requests == 2:
                return
    if skipped:
        raise AuditError(f"{skipped.source}: {skipped.reason}")
    if missing:
        raise AuditError(
            f"{source.label} has no inference request at line {min(missing)}",
            f"`prefix-audit profile {source.label} --turns` lists them",
        )


def pick_redacted(shards: Sequence[Shard], file: str, line: int | None) -> list[Shard]:
    """A shard for each request at that line, as it was sent. With no line given, for the first two."""
    found = (
        Shard([[structs.replace(request, status=None, has_failed=False)]], shard.links)
        for shard in shards
        for requests in shard.requests
        for request in requests
        if line is None or request.source == Source(file, line)
    )
    if picked := list(islice(found, 2 if line is None else 1)):
        return picked
    raise AuditError(
        f"{file} has no inference request at line {line}", "`prefix-audit profile --turns` lists them"
    )


def _fingerprint(pair: tuple[Exchange, Exchange], setup: Setup, executor: Executor) -> Future[Shard]:
    # Each is compared as it was sent, whatever became of it.
    sent = [
        structs.replace(each, status=None, reply=structs.replace(each.reply, has_failed=False))
        for each in pair
    ]
    return executor.submit(fingerprint_exchanges, sent, structs.replace(setup.read, is_strict=False))


def _compared(shards: Sequence[Shard], setup: Setup) -> Sequence[Judged]:
    for skipped in (each for shard in shards for each in shard.tally.skipped):
        raise AuditError(f"{skipped.source}: {skipped.reason}")
    pair = compare(shards, setup)
    for each in (each for each in pair if not each.turn.is_whole):
        raise AuditError(
            f"{each.request.source}: the capture does not hold this request whole, so it cannot be compared"
        )
    if pair[0].destination.provider != pair[1].destination.provider and (
        sides := one_exchange(pair, setup.prices)
    ):
        # Only one cache saw the exchange, so one provider's rules lay out both sides.
        return compare(shards, structs.replace(setup, provider=sides.provider))
    return pair


def _breaking_change(judged: Judged) -> Change | None:
    """The verdict's own, where it names one. A change is named even if nothing had been stored."""
    assert judged.verdict
    if judged.verdict.first_change and judged.verdict.first_change.segment:
        return judged.verdict.first_change
    change = next(iter(judged.changes), None)
    return (
        structs.replace(change, code="cold_start")
        if change and change.is_in_dialogue and judged.turn.has_other_prompt
        else change
    )


def _shared_tokens(judged: Judged) -> int:
    assert judged.earlier and judged.outcome
    verdict, usage = judged.verdict, judged.request.usage
    if verdict and verdict.first_change and not judged.changes and usage and usage.read is not None:
        # The model sees no change, so only the recorded read shows where the cache broke.
        return usage.read
    before, after = judged.earlier.prompt, judged.outcome.prompt
    return after.compare(before)[0] if after.partition == before.partition else 0


def _stabilized(
    pair: tuple[Exchange, Exchange], judged: Judged, setup: Setup, executor: Executor
) -> tuple[bool, int] | None:
    def rewritten(exchange: Exchange) -> Exchange:
        result = stabilize(
            exchange.body or {}, judged.destination.provider, url=exchange.url, providers=setup.providers
        )
        return structs.replace(exchange, body=result.body, url="", model=result.model, reply=Reply())

    try:
        shard = _fingerprint((rewritten(pair[0]), rewritten(pair[1])), setup, executor).result()
        second = _compared([shard], structs.replace(setup, provider=judged.destination.provider))[1]
    except (AuditError, BadRecordError):
        return None
    return not second.changes, _shared_tokens(second)


def _is_noise(change: Change) -> bool:
    return codes.CAUSES[change.code].kind == codes.NOISE


def _canonical_changes(differ: SegmentDiffer, judged: Judged) -> list[SegmentChange]:
    changes = [*differ.tools(), *differ.text()]
    named = {change.metadata["segment_id"] for change in changes}
    edits = (
        each
        for each in judged.changes
        if each.is_in_dialogue and each.segment not in named and not _is_noise(each)
    )
    return [*changes, *map(differ.history, edits)]


def _wire_change(differ: SegmentDiffer, change: Change) -> WireChange:
    """The lines of any other change are among the canonical ones."""
    has_lines = _is_noise(change) and change.code != "tool_order_changed"
    return WireChange(change.code, change.path, change.segment, differ.lines_of(change) if has_lines else {})


def _is_conditional(judged: Judged, reason: str | None) -> bool:
    """Also where the earlier request was too short to be stored, and the verdict is silent."""
    others = [
        each
        for each in judged.changes
        if each.segment != ATTRIBUTION and not (each.is_in_dialogue and judged.turn.has_other_prompt)
    ]
    is_doubtful = reason == "dynamic_attribution_block" and judged.destination.reason == UNKNOWN_DESTINATION
    return bool(judged.verdict and judged.verdict.is_conditional) or (is_doubtful and not others)


def diff_requests(before: Exchange, after: Exchange, setup: Setup) -> Diff:
    with workers(structs.replace(setup.execution, scheduler=""), 1) as executor:
        shard = _fingerprint((before, after), setup, executor)
        setup.execution.meanwhile()
        if dig(before.body, "tools") != dig(after.body, "tools"):
            import_module("deepdiff")
        pair = _compared([shard.result()], setup)
        second = pair[1]
        cure = _stabilized((before, after), second, setup, executor) if second.changes else None
    return _diff(pair, (Texts(before), Texts(after)), cure, setup)


def diff_redacted(pair: Sequence[Shard], setup: Setup) -> Diff:
    """Without the text, no line or schema field is named, and stabilizing cannot be tried."""
    return _diff(_compared(pair, setup), (None, None), None, setup)


def _diff(
    pair: Sequence[Judged],
    texts: tuple[Texts | None, Texts | None],
    cure: tuple[bool, int] | None,
    setup: Setup,
) -> Diff:
    second, gateway = pair[1], one_exchange(pair, setup.prices)
    assert second.earlier and second.outcome and second.verdict and second.turn.compared
    old, new, verdict = second.earlier.prompt, second.outcome.prompt, second.verdict
    layout, namer = Accountant().layout, setup.read.namer
    differ = SegmentDiffer(Compared(old, layout(old), texts[0]), Compared(new, layout(new), texts[1]), namer)
    change = _breaking_change(second)
    reason = change.code if change else verdict.reason if verdict.reason in _MECHANICS else None
    reason = None if gateway else reason
    is_judged = reason == verdict.reason and not gateway
    is_appended = not any(each.is_in_dialogue for each in second.changes)
    return Diff(
        key_id=namer.key_id,
        before=second.turn.compared.request.source,
        after=second.request.source,
        provider=second.destination.provider,
        provider_reason=second.destination.reason,
        before_tokens=old.total,
        after_tokens=new.total,
        token_delta=new.total - old.total,
        tokens_are_recorded=bool(second.turn.compared.request.usage and second.request.usage),
        appended_tokens=round((new.tail.dialogue - old.tail.dialogue) * new.scale.dialogue)
        if is_appended
        else None,
        miss_reason=reason,
        remedy=reason and remedy_for(reason, second),
        conditional=_is_conditional(second, reason),
        first_change=first_change(change if gateway else change or verdict.first_change),
        shared_tokens=_shared_tokens(second),
        lost_tokens=verdict.lost_tokens if is_judged else None if reason else 0,
        lost_usd=lost_usd(second, setup.prices) if is_judged else None,
        cured_by_stabilizing=cure[0] if cure else None,
        shared_tokens_if_stabilized=cure[1] if cure else None,
        changes=_canonical_changes(differ, second),
        wire_changes=[_wire_change(differ, each) for each in second.changes],
        gateway=gateway,
    )
