"""Sum a ledger up. Every report of a whole capture is made from this one result."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import polars as pl
from msgspec import Struct

from prefix_audit.accounts import frames
from prefix_audit.accounts.ledger import Entry, Ledger
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.captures.exchange import Skipped, Source
from prefix_audit.captures.formats import raw_bodies, transcript
from prefix_audit.codes import CAUSES, FINDINGS, Severity
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import BUCKETS, CLAUDE_MD, KINDS, MCP, MEMORY, SKILLS, TOOLS
from prefix_audit.results.notes import notes
from prefix_audit.results.record import SCHEMA_VERSION
from prefix_audit.whatif.scenarios import Scenario

MissClass = Literal["avoidable", "conditional", "expected"]
_LARGEST_LISTED = 20
_SUCCESSES_ONLY = {transcript.NAME, raw_bodies.NAME}


class Read(Struct):
    files: int
    formats: dict[str, int]
    token_count_calls: int
    other_traffic: int
    duplicates: int
    ignored_files: int
    skipped: int
    skip_reasons: dict[str, int]
    first_skipped: list[Skipped]


class Provider(Struct):
    name: str
    reason: str
    requests: int


class Totals(Struct):
    requests: int
    threads: int
    failed: int
    # The share of requests with a status that were answered with a 400.
    refused_rate: float | None
    input_tokens: int | None
    # Recorded figures only.
    read_tokens: int | None
    write_tokens: int | None
    output_tokens: int | None
    hit_rate: float | None
    # Whether the hit rate and the cost rest on recorded reads, predicted ones or both.
    basis: Literal["recorded", "predicted", "mixed"]
    tokens_are_recorded: bool
    counters: list[str]
    cost_usd: float | None
    unpriced_requests: int
    avoidable_misses: int
    lost_tokens: int | None
    lost_usd: float | None
    stability_score: float | None
    score_terms: dict[str, float | None]
    ttft_ms_hit: float | None
    ttft_ms_miss: float | None
    # Of the follow-ups with a recorded read: how many there are, and how many the model predicted exactly.
    recorded_reads: int
    reproduced_reads: int
    reads_within_2_percent: int


class Bucket(Struct):
    name: str
    title: str
    mean_tokens: int
    max_tokens: int
    share: float


class Part(Struct):
    """A tool, MCP server or file, at its largest."""

    kind: str
    name: str
    tokens: int


class Misses(Struct):
    code: str
    kind: MissClass
    title: str
    remedy: str
    requests: int
    lost_tokens: int
    lost_usd: float | None
    # How many of them a recorded read confirms.
    recorded: int
    # The costliest one.
    source: Source
    compared_with: Source | None
    path: str | None
    segment: str | None
    # The changed lines, with `--reveal text`.
    lines: list[str] = []


class Findings(Struct):
    code: str
    severity: Severity
    title: str
    remedy: str
    requests: int
    explained_refusals: int
    source: Source
    path: str


class Summary(Struct):
    schema_version: int
    key_id: str
    read: Read
    providers: list[Provider]
    totals: Totals
    buckets: list[Bucket]
    largest: list[Part]
    misses: list[Misses]
    findings: list[Findings]
    notes: list[str]
    fixes: list[Scenario] = []
    groups: list[dict[str, Any]] | None = None


def describe_read(audit: Audit) -> Read:
    tally = audit.tally
    counts = tally.token_counts, tally.other_traffic, tally.duplicates, tally.ignored_files
    return Read(
        tally.files,
        dict(tally.formats),
        *counts,
        tally.skip_reasons.total(),
        dict(tally.skip_reasons),
        tally.skipped,
    )


def _totals(requests: pl.DataFrame, ledger: Ledger) -> Totals:
    col, served = pl.col, ~pl.col("failed")
    is_comparable = (
        col("follow_up") & col("read_tokens").is_not_null() & col("expected_read_tokens").is_not_null()
    )
    read_error = (col("read_tokens") - col("expected_read_tokens")).abs()
    row = requests.select(
        **frames.measures(),
        threads=col("thread").n_unique(),
        failed=col("failed").sum(),
        refused_rate=(col("status") == 400).mean().round(4),
        **{name: frames.known_sum(col(name)) for name in ("read_tokens", "write_tokens", "output_tokens")},
        tokens_are_recorded=(col("count_method") == "provider_usage").filter(served).all(),
        unpriced_requests=(served & col("cost_usd").is_null()).sum(),
        ttft_ms_hit=col("ttft_ms").filter(col("miss_reason").is_null()).median().round(1),
        ttft_ms_miss=col("ttft_ms").filter(col("miss_reason").is_not_null()).median().round(1),
        recorded_reads=is_comparable.sum(),
        reproduced_reads=(is_comparable & (col("read_tokens") == col("expected_read_tokens"))).sum(),
        reads_within_2_percent=(is_comparable & (read_error <= 0.02 * col("total_input"))).sum(),
    ).row(0, named=True)
    if set(ledger.audit.tally.formats) <= _SUCCESSES_ONLY:
        row["refused_rate"] = None
    recorded = {entry.bill.is_recorded for entry in ledger.entries if entry.bill}
    return Totals(
        **row,
        basis="mixed" if len(recorded) > 1 else "recorded" if recorded == {True} else "predicted",
        counters=sorted({entry.turn.request.counter for entry in ledger.entries} - {""}),
        score_terms=requests.select(pl.col(ScoreTerms.__struct_fields__).mean().round(4)).row(0, named=True),
    )


def _buckets(requests: pl.DataFrame) -> list[Bucket]:
    shown = requests.filter(pl.col("overhead").is_not_null()).select(*BUCKETS)
    if shown.is_empty():
        return []
    means, largest = shown.mean().row(0), shown.max().row(0)
    return [
        Bucket(name, title, round(mean), most, round(mean / (sum(means) or 1), 4))
        for (name, title), mean, most in zip(BUCKETS.items(), means, largest, strict=True)
    ]


def largest_parts(entries: Iterable[Entry]) -> list[Part]:
    sizes: dict[tuple[str, str], int] = {}
    distinct = {
        (entry.accounts.layout, entry.turn.outcome.prompt.head.tools): (
            entry.accounts,
            entry.turn.outcome.prompt,
        )
        for entry in entries
        if entry.accounts and entry.turn.outcome
    }
    for accounts, prompt in distinct.values():
        parts = [
            (KINDS[leaf.kind].title, leaf.label, leaf.tokens)
            for leaf in accounts.fixed
            if leaf.kind in (MCP, CLAUDE_MD, MEMORY, SKILLS)
        ]
        parts += [
            ("tool", tool.tool, int(tool.tokens * prompt.scale.fixed))
            for tool in prompt.head.tools
            if tool.kind == TOOLS
        ]
        for kind, name, tokens in parts:
            sizes[kind, name] = max(tokens, sizes.get((kind, name), 0))
    return [
        Part(kind, name, tokens) for (kind, name), tokens in sorted(sizes.items(), key=lambda item: -item[1])
    ]


def _misses(requests: pl.DataFrame, ledger: Ledger) -> list[Misses]:
    col = pl.col
    kind = pl.when("conditional").then(pl.lit("conditional")).when("avoidable").then(pl.lit("avoidable"))
    groups = (
        requests.with_row_index("row")
        .filter(col("miss_reason").is_not_null())
        .group_by("miss_reason", kind.otherwise(pl.lit("expected")).alias("kind"), maintain_order=True)
        .agg(
            pl.len(),
            col("lost_tokens").sum(),
            frames.known_sum(col("lost_usd")).round(6),
            col("actual_hit").count(),
            col("row").get(col("lost_tokens").arg_max()),
        )
        .sort(
            "kind",
            "lost_usd",
            "lost_tokens",
            descending=[False, True, True],
            nulls_last=True,
            maintain_order=True,
        )
    )
    result = []
    for code, group, count, tokens, usd, recorded, row in groups.iter_rows():
        turn, cause = ledger.entries[row].turn, CAUSES[code]
        change = turn.verdict.first_change if turn.verdict else None
        place = (change.path, change.segment) if change else (None, None)
        compared = turn.compared.request.source if turn.compared else None
        result.append(
            Misses(
                code,
                group,
                cause.title,
                cause.remedy,
                count,
                tokens,
                usd,
                recorded,
                turn.request.source,
                compared,
                *place,
            )
        )
    return result


def _findings(entries: Iterable[Entry]) -> list[Findings]:
    groups: dict[tuple[str, str], Findings] = {}
    for entry in entries:
        for key, finding in {(each.code, each.severity): each for each in reversed(entry.findings)}.items():
            if key not in groups:
                check, source = FINDINGS[finding.code], entry.turn.request.source
                groups[key] = Findings(
                    finding.code, finding.severity, check.title, check.remedy, 0, 0, source, finding.path
                )
            groups[key].requests += 1
            groups[key].explained_refusals += finding.explains_refusal
    return sorted(
        groups.values(), key=lambda each: (("error", "warning", "info").index(each.severity), -each.requests)
    )


def summarize(ledger: Ledger, requests: pl.DataFrame) -> Summary:
    audit = ledger.audit
    providers = Counter((turn.provider, turn.provider_reason) for turn in audit.turns)
    return Summary(
        SCHEMA_VERSION,
        audit.namer.key_id,
        describe_read(audit),
        [Provider(name, reason, count) for (name, reason), count in providers.most_common()],
        _totals(requests, ledger),
        _buckets(requests),
        largest_parts(ledger.entries)[:_LARGEST_LISTED],
        _misses(requests, ledger),
        _findings(ledger.entries),
        list(dict.fromkeys(notes(audit))),
    )
