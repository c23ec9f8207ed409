"""Everything that the page shows, as one JSON value. A request is its row: its place in time order."""

import shlex
from collections.abc import Sequence
from typing import Any

import polars as pl

from prefix_audit.accounts.ledger import Inspection
from prefix_audit.accounts.score import ScoreTerms
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.codes import CAUSES, FINDINGS
from prefix_audit.jsonio import Json
from prefix_audit.prefix.segments import BUCKETS
from prefix_audit.reports.documents import content, phrases, profile
from prefix_audit.reports.documents.lessons import learned_rules
from prefix_audit.reports.html import columns
from prefix_audit.reports.html.excerpts import read_excerpts
from prefix_audit.reports.html.explanations import Explainer, Explanation, break_offset
from prefix_audit.reports.html.numbering import Numbering
from prefix_audit.reports.html.prefixes import Prefixes
from prefix_audit.results.analysis import Analysis
from prefix_audit.results.summary import Summary
from prefix_audit.verdicts.types import Judged
from prefix_audit.whatif.scenarios import WhatIf

# In the column "compared": the command's own filters left that request out.
_LEFT_OUT = -1
# What a user installs or writes once, as against what a conversation adds.
_SETUP = (
    ContentKind.TOOL_DEFINITION,
    ContentKind.MCP_SERVER,
    ContentKind.SKILL,
    ContentKind.SKILL_LISTING,
    ContentKind.INSTRUCTION_FILE,
)


def _column(values: Sequence[int | None]) -> Any:
    return columns.packed(pl.Series(values, dtype=pl.Int64))


def _comparisons(analysis: Analysis, judged: Sequence[Judged]) -> tuple[Json, Json]:
    """Columns, and the tables that they refer to."""
    excerpts = read_excerpts(analysis.audit, judged)
    explain = Explainer(analysis.audit.namer, excerpts).explain
    explanations: Numbering[Explanation] = Numbering()
    rows = {each.turn: row for row, each in enumerate(judged)}
    return {
        "compared": _column(
            [rows.get(each.turn.compared, _LEFT_OUT) if each.turn.compared else None for each in judged]
        ),
        "explanation": _column([explanations[its] if its else None for its in map(explain, judged)]),
        "break_offset": _column(list(map(break_offset, judged))),
    }, {"explanations": list(explanations), "excerpts": list(excerpts.values())}


def _contents(inspections: Sequence[Inspection | None]) -> tuple[Json, Json]:
    prefixes = Prefixes()
    findings: Numbering[tuple[tuple[str, str, str], ...]] = Numbering()

    def number_findings(inspection: Inspection) -> int:
        first = {(each.code, each.severity): each.path for each in reversed(inspection.findings)}
        return findings[tuple((*key, path) for key, path in first.items())]

    return {
        "prefix": _column([prefixes.number(each) if each else None for each in inspections]),
        "history": _column([each.accounts.history if each else None for each in inspections]),
        "findings": _column(
            [number_findings(each) if each and each.findings else None for each in inspections]
        ),
    }, prefixes.tables() | {"findings": list(findings)}


def _fixes(analysis: Analysis) -> list[Json]:
    cost = analysis.summary.totals.cost_usd
    return [
        {
            "title": fix.title,
            "how": fix.how,
            "saving": phrases.saving(fix),
            "effect": (f"{fix.saved_usd / cost:.0%} of the bill; " if fix.saved_usd and cost else "")
            + f"hit rate from {phrases.percent(fix.hit_rate_before)} to {phrases.percent(fix.after.hit_rate)}"
            + ", if the backend keeps it" * fix.conditional,
        }
        for fix in WhatIf(analysis.ledger).best_fixes()
    ]


def _carried(analysis: Analysis) -> list[Json]:
    return [
        {
            "title": content.title(row["kind"], row["name"]),
            "is_setup": row["kind"] in _SETUP,
            "size": row["tokens"] and round(row["tokens"] / row["threads"]),
            **{
                name: row[name]
                for name in ("cost_usd", "carried_tokens", "unpriced_tokens", "threads", "unused")
            },
        }
        for row in analysis.content.rows.iter_rows(named=True)
    ]


def _costliest(analysis: Analysis) -> list[Json]:
    return [
        {
            "title": content.title(each.kind, each.name),
            "place": f"{each.source} {each.path or ''}".rstrip(),
            "size": each.tokens,
            "cost_usd": each.cost_usd,
            "carried_tokens": each.carried_tokens,
        }
        for each in analysis.content.costliest
    ]


def _words(summary: Summary) -> Json:
    return {
        "bill": profile.BILL_MEANINGS,
        "buckets": BUCKETS,
        "terms": dict(zip(ScoreTerms.__struct_fields__, profile.TERM_NAMES, strict=True)),
        "causes": {each.code: CAUSES[each.code].meaning for each in summary.misses},
        "findings": {
            each.code: {"title": FINDINGS[each.code].title, "remedy": each.remedy}
            for each in summary.findings
        },
    }


def page_data(analysis: Analysis) -> Json:
    ledger, summary, audit = analysis.ledger, analysis.summary, analysis.audit
    order = sorted(range(len(ledger.judged)), key=lambda row: ledger.judged[row].turn.index)
    requests = ledger.requests[order]
    comparisons, their_tables = _comparisons(analysis, [ledger.judged[row] for row in order])
    contents, its_tables = _contents([ledger.inspections[row] for row in order])
    field = analysis.by if audit.setup.read.group_field else None
    return {
        "count": len(order),
        "reveal": audit.namer.reveal,
        "by": "field" if field else analysis.by,
        "columns": columns.figures(requests) | comparisons | contents,
        "dimensions": columns.dimensions(requests, field),
        **their_tables,
        **its_tables,
        # The files that a command can name: a label that hides the path is of no use to one.
        "paths": {
            each.label: shlex.quote(each.label)
            for each in audit.inputs
            if each.label == each.path and not each.is_pipe
        },
        "carried": _carried(analysis),
        "costliest": _costliest(analysis),
        "fixes": _fixes(analysis),
        "read": phrases.what_was_read(summary),
        "learned": learned_rules(summary),
        "notes": summary.notes,
        "key_id": summary.key_id,
        "words": _words(summary),
    }
