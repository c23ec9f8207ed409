"""Sum a ledger up."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from prefix_audit import tolerances
from prefix_audit.accounts.groups import bill_measures, known_sum, measures
from prefix_audit.accounts.ledger import Inspection, Ledger
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.codes import CAUSES, FINDINGS
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import BUCKETS, CLAUDE_MD, KINDS, MCP, MEMORY, SKILLS, TOOLS
from prefix_audit.results.lessons import as_configuration, lessons
from prefix_audit.results.record import SCHEMA_VERSION, iso_time
from prefix_audit.results.summary import Bill, Bucket, Findings, Misses, Part, Provider, Read, Summary, Totals
from prefix_audit.verdicts.remedies import remedy_for

_LARGEST_LISTED = 20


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


def _totals(ledger: Ledger) -> Totals:
    requests, col, served = ledger.figures.lazy(), pl.col, ~pl.col("failed")
    is_comparable = (
        col("follow_up") & col("read_tokens").is_not_null() & col("expected_read_tokens").is_not_null()
    )
    read_error = (col("read_tokens") - col("expected_read_tokens")).abs()
    row = requests.select(
        **measures(),
        threads=col("thread").n_unique(),
        failed=col("failed").sum(),
        refused_rate=(col("status") == 400).mean().round(4),
        **{name: known_sum(col(name)) for name in ("read_tokens", "write_tokens", "output_tokens")},
        tokens_are_recorded=(col("count_method") == "provider_usage").filter(served).all(),
        unjudged_requests=(served & col("expected_hit").is_null()).sum(),
        unknown_read_requests=(col("cost_usd").is_not_null() & col("best_read_tokens").is_null()).sum(),
        input_only_requests=(col("cost_usd").is_not_null() & col("output_tokens").is_null()).sum(),
        whole_requests=col("stability_score").count(),
        ttft_ms_hit=col("ttft_ms").filter(col("miss_reason").is_null()).median().round(1),
        ttft_ms_miss=col("ttft_ms").filter(col("miss_reason").is_not_null()).median().round(1),
        recorded_reads=is_comparable.sum(),
        reproduced_reads=(is_comparable & (col("read_tokens") == col("expected_read_tokens"))).sum(),
        reads_within_2_percent=(
            is_comparable & (read_error <= tolerances.REPRODUCED_READ.share * col("total_input"))
        ).sum(),
    )
    scores = requests.group_by("thread").agg(score=col("stability_score").mean().round(1)).drop_nulls()
    terms = requests.select(col(ScoreTerms.__struct_fields__).mean().round(4))
    totals, worst, mean_terms = pl.collect_all([row, scores.sort("score", "thread").head(1), terms])
    figures, facts = totals.row(0, named=True), [each.request for each in ledger.judged]
    if all(BlindSpot.FAILED_ATTEMPTS in each.blind_spots for each in facts):
        figures["refused_rate"] = None
    recorded = set(ledger.costs["is_recorded"].drop_nulls().unique())
    times = [each.started for each in facts if each.started is not None]
    worst_thread, worst_score = worst.row(0) if len(worst) else (None, None)
    return Totals(
        **figures,
        basis="mixed" if len(recorded) > 1 else "recorded" if recorded == {True} else "predicted",
        counters=sorted({each.counter for each in facts} - {""}),
        score_terms=mean_terms.row(0, named=True),
        first_time=iso_time(min(times, default=None)),
        last_time=iso_time(max(times, default=None)),
        worst_thread=worst_thread,
        worst_thread_score=worst_score,
    )


def _bill(costs: pl.DataFrame) -> Bill | None:
    parts = costs.select(**bill_measures()).row(0, named=True)
    return None if None in parts.values() else Bill(**parts)


def _buckets(requests: pl.DataFrame) -> list[Bucket]:
    shown = requests.filter(pl.col("overhead").is_not_null()).select(*BUCKETS)
    if shown.is_empty():
        return []
    means, largest = shown.mean().row(0), shown.max().row(0)
    return [
        Bucket(name, title, round(mean), most, round(mean / (sum(means) or 1), 4))
        for (name, title), mean, most in zip(BUCKETS.items(), means, largest, strict=True)
    ]


def largest_parts(inspections: Iterable[Inspection | None]) -> list[Part]:
    sizes: dict[tuple[str, str], int] = {}
    distinct = {
        (each.accounts.layout, each.prompt.head.tools.members): (each.accounts, each.prompt)
        for each in inspections
        if each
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


def _misses(ledger: Ledger) -> list[Misses]:
    col = pl.col
    groups = (
        ledger.costs.with_row_index("row")
        .filter(col("miss_reason").is_not_null())
        .group_by("miss_reason", "miss_class", "likely", maintain_order=True)
        .agg(
            pl.len(),
            col("lost_tokens").sum(),
            known_sum(col("lost_usd")).round(6),
            col("actual_hit").count(),
            col("row").get(col("lost_tokens").arg_max()),
            col("trigger", "introduced_by").drop_nulls(),
        )
        .sort(
            "miss_class",
            "lost_usd",
            "lost_tokens",
            descending=[False, True, True],
            nulls_last=True,
            maintain_order=True,
        )
    )
    result = []
    for code, kind, is_likely, count, tokens, usd, recorded, row, triggers, sides in groups.iter_rows():
        example = ledger.judged[row]
        change, compared = example.verdict and example.verdict.first_change, example.turn.compared
        result.append(
            Misses(
                code=code,
                kind=kind,
                title=CAUSES[code].title,
                remedy=remedy_for(code, example),
                requests=count,
                lost_tokens=tokens,
                lost_usd=usd,
                recorded=recorded,
                source=example.request.source,
                compared_with=compared and compared.request.source,
                path=change and change.path,
                segment=change and change.segment,
                likely=is_likely,
                triggers=dict(Counter(triggers).most_common()),
                introduced_by=dict(Counter(sides).most_common()),
            )
        )
    return result


def _findings(ledger: Ledger) -> list[Findings]:
    groups: dict[tuple[str, str], Findings] = {}
    for judged, inspection in zip(ledger.judged, ledger.inspections, strict=True):
        if not (inspection and inspection.findings):
            continue
        for key, finding in {
            (each.code, each.severity): each for each in reversed(inspection.findings)
        }.items():
            if key not in groups:
                title, remedy = FINDINGS[finding.code].title, remedy_for(finding.code, judged)
                groups[key] = Findings(
                    finding.code, finding.severity, title, remedy, 0, 0, judged.request.source, finding.path
                )
            groups[key].requests += 1
            groups[key].explained_refusals += finding.explains_refusal
    return sorted(
        groups.values(), key=lambda each: (("error", "warning", "info").index(each.severity), -each.requests)
    )


def summarize(ledger: Ledger, notes: list[str], groups: list[dict[str, Any]] | None) -> Summary:
    audit = ledger.audit
    providers = Counter((each.destination.provider, each.destination.reason) for each in ledger.judged)
    learned = lessons(ledger)
    return Summary(
        SCHEMA_VERSION,
        audit.namer.key_id,
        describe_read(audit),
        [Provider(name, reason, count) for (name, reason), count in providers.most_common()],
        _totals(ledger),
        _bill(ledger.costs),
        _buckets(ledger.figures),
        largest_parts(ledger.inspections)[:_LARGEST_LISTED],
        _misses(ledger),
        _findings(ledger),
        notes,
        learned,
        as_configuration(learned),
        groups=groups,
    )
