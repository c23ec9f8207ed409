"""Hold the size of each part of the prefix to a baseline."""

from collections.abc import Iterator
from typing import Literal

from msgspec import structs

from prefix_audit import tolerances
from prefix_audit.gate.baseline import AnyBaseline, Baseline, TokenBaseline
from prefix_audit.gate.coverage import prefix_coverage
from prefix_audit.gate.result import Figure, Gap, Observation
from prefix_audit.gate.sizes import SERVER, Sizes, hidden_server, largest_bytes, largest_tokens
from prefix_audit.pipeline import run_audit
from prefix_audit.prefix.segments import PREFIX_BUCKETS
from prefix_audit.privacy.masking import inert
from prefix_audit.redaction.reading import RedactedNamer
from prefix_audit.results.analysis import Analysis
from prefix_audit.tokens.counter import ESTIMATE

# Growth by a line is no news, however small the part.
_SMALLEST_GROWTH = {"tokens": 20, "bytes": 80}
# How a baseline of version 1 names its counter.
_CTOK, _USAGE, _JOINER = "ctok", "recorded usage", " + "
_UPDATE = "--update-baseline stores bytes, which compare exactly."


def _figures(
    analysis: Analysis, sizes: Sizes, baseline: AnyBaseline, max_growth: float, counting_error: float = 1
) -> dict[str, Figure]:
    namer, figures = analysis.audit.namer, {}
    unit: Literal["bytes", "tokens"] = "bytes" if isinstance(baseline, Baseline) else "tokens"
    buckets, servers = (
        (baseline.bytes, baseline.mcp_server_bytes)
        if isinstance(baseline, Baseline)
        else (baseline.tokens, baseline.mcp_servers)
    )
    for name, (after, source) in sizes.items():
        if name in PREFIX_BUCKETS:
            before = buckets.get(name, 0)
        elif name.startswith(SERVER) and namer.key_id == baseline.key_id:
            before = servers.get(hidden_server(name, namer), 0)
        else:
            continue
        allowed = max(round(max_growth * before, 6), _SMALLEST_GROWTH[unit])
        limit = int(min(counting_error * (before + allowed), 2**53))
        change = f"grew from {before:,} to {after:,}" if after > before else f"has {after:,}"
        message = f"{name} {change} {unit}, {'within' if after <= limit else 'over'} the limit of {limit:,}."
        figures[name] = Figure("growth", name, after, limit, unit, after <= limit, message, source)
    return figures


def _counter(analysis: Analysis) -> str:
    totals = analysis.summary.totals
    return _JOINER.join([*totals.counters, *[_USAGE] * totals.tokens_are_recorded])


def _counted_like(baseline: TokenBaseline, analysis: Analysis) -> Analysis:
    """Read the capture again with the options that the baseline was written with, as far as it tells them."""
    audit, names = analysis.audit, set(baseline.counter.split(_JOINER))
    read = audit.setup.read
    if names - {_USAGE} <= {_CTOK, ESTIMATE}:
        read = structs.replace(read, tokenizer=None if _CTOK in names else ESTIMATE)
    read = structs.replace(read, ignore_usage=_USAGE not in names)
    has_text = not isinstance(audit.namer, RedactedNamer)
    if _counter(analysis) == baseline.counter or read == audit.setup.read or not has_text:
        return analysis
    return Analysis(run_audit(audit.inputs, structs.replace(audit.setup, read=read)), analysis.filters)


def _token_growth(analysis: Analysis, baseline: TokenBaseline, max_growth: float) -> Iterator[Observation]:
    analysis = _counted_like(baseline, analysis)
    if (counter := _counter(analysis)) == baseline.counter:
        yield from _figures(analysis, largest_tokens(analysis), baseline, max_growth).values()
        return
    error = tolerances.LARGEST_COUNTING_ERROR
    loose = _figures(analysis, largest_tokens(analysis), baseline, max_growth, error)
    exact = _figures(analysis, largest_tokens(analysis, baseline.counter), baseline, max_growth)
    yield from (exact.get(name, each) if each.passed else each for name, each in loose.items())
    yield (
        f"The baseline was counted by {inert(baseline.counter)} and this run by {counter}. Where they "
        f"differ, growth under {error - 1:.0%} goes unseen; {_UPDATE}"
    )


def hold_to_baseline(analysis: Analysis, baseline: AnyBaseline, max_growth: float) -> Iterator[Observation]:
    yield from prefix_coverage(analysis, "The baseline")
    if not (sizes := largest_bytes(analysis)):
        return
    if not (baseline.bytes if isinstance(baseline, Baseline) else baseline.tokens):
        message = "The baseline holds no sizes, so growth cannot be checked."
        yield Gap(message, "Write it again with --update-baseline.", analysis.ledger.judged[0].request.source)
    elif isinstance(baseline, Baseline):
        yield from _figures(analysis, sizes, baseline, max_growth).values()
    else:
        yield from _token_growth(analysis, baseline, max_growth)
    if baseline.key_id != analysis.audit.namer.key_id and any(name.startswith(SERVER) for name in sizes):
        yield "The baseline was written under another key, so MCP servers are compared only in total."
