"""What filled the context, and what carrying it cost."""

from typing import Any

from prefix_audit.accounts.content.costs import CostlyItem
from prefix_audit.reports.documents import phrases
from prefix_audit.reports.documents.model import Document, Heading, Line, Table
from prefix_audit.reports.documents.phrases import UNKNOWN, dollars, is_cost_recorded
from prefix_audit.reports.options import ReportOptions
from prefix_audit.results.summary import Summary
from prefix_audit.wording import counted

_MOST_ROWS, _MOST_ITEMS, _MOST_UNUSED = 15, 5, 10
# What 80 columns leave beside two figures.
_WIDEST_CELL = 56
# For a kind: its title alone, and what stands before a name.
_TITLES = {
    "startup": ("start-up prompt", ""),
    "instruction_file": ("instruction files", "file"),
    "skill": ("loaded skills", "skill"),
    "skill_listing": ("list of skills", "listed skill"),
    "mcp_server": ("MCP instructions", "MCP server"),
    "tool_definition": ("tool definitions", "definition of"),
    "tool_result": ("results of unknown tools", "result of"),
    "tool_call": ("tool calls", "call of"),
}
_UNATTRIBUTED = {
    None: "not shown in the log",
    "earlier_turns": "turns before the log begins",
    "after_compaction": "put back after a compaction",
}
Row = dict[str, Any]


def title(kind: str, name: str | None) -> str:
    if kind == "unattributed":
        return f"unattributed: {_UNATTRIBUTED[name]}"
    alone, before = _TITLES.get(kind, (kind, kind))
    return f"{before} {name}".strip() if name else alone


def _tokens(count: float | None) -> str:
    return "" if count is None else phrases.tokens(round(count), is_exact=False)


def _cost(row: Row) -> str:
    return dollars(row["cost_usd"], is_exact=False) + "+" * bool(row["cost_usd"] and row["unpriced_tokens"])


def _rest(rows: list[Row]) -> Document:
    if not rows:
        return []
    usd = sum(row["cost_usd"] or 0 for row in rows)
    cost = f", {dollars(usd, is_exact=False)}" if usd else ""
    return [Line(f"And {len(rows):,} more{cost}; --all shows them.")]


def _ranking(summary: Summary, rows: list[Row], most: int | None) -> Document:
    is_priced = any(row["cost_usd"] for row in rows)
    measure = "cost_usd" if is_priced else "carried_tokens"
    whole, totals = sum(row[measure] or 0 for row in rows), summary.totals
    cells = [
        (
            _cost(row) if is_priced else _tokens(row[measure]),
            UNKNOWN if row[measure] is None else f"{row[measure] / whole:.0%}",
            _tokens(row["tokens"]),
            f"{row['count']:,}" if row["count"] else "",
            title(row["kind"], row["name"]),
        )
        for row in rows[:most]
    ]
    if is_priced:
        priced = phrases.coverage(totals.requests - totals.unpriced_requests, summary)
        scope = f"{dollars(whole, is_exact=is_cost_recorded(summary))} of input" + f", {priced}" * bool(
            priced
        )
    else:
        scope = "no prices, so by tokens carried"
    return [
        Heading(f"What filled the context ({scope})"),
        Line("Each thing is charged for every request that carried it. Tokens count it once.", "dim"),
        Table([">cost" if is_priced else ">carried", ">share", ">tokens", ">items", "what"], cells),
        *_rest(rows[len(cells) :]),
    ]


def _costliest(items: list[CostlyItem]) -> Document:
    if not items:
        return []
    is_priced = items[0].cost_usd is not None
    cells: list[tuple[str, ...]] = []
    for each in items:
        cost = dollars(each.cost_usd, is_exact=False) if is_priced else _tokens(each.carried_tokens)
        what, place = title(each.kind, each.name), f"at {each.source} {each.path or ''}".rstrip()
        if len(what + place) < _WIDEST_CELL:
            cells.append((cost, _tokens(each.tokens), f"{what} {place}"))
        else:
            cells += [(cost, _tokens(each.tokens), what), (f"  {place}",)]
    return [
        Heading("Costliest single items"),
        Table([">cost" if is_priced else ">carried", ">tokens", "what"], cells),
    ]


def _unused(rows: list[Row], most: int | None) -> Document:
    if not rows:
        return []
    cells = [
        (
            _cost(row),
            _tokens(row["tokens"] / row["threads"]),
            f"{row['threads']:,}",
            title(row["kind"], row["name"]),
        )
        for row in rows[:most]
    ]
    servers = sum(row["kind"] == "mcp_server" for row in rows)
    counts = {"MCP server": servers, "skill": len(rows) - servers}
    return [
        Heading(f"Carried and never used ({', '.join(counted(n, noun) for noun, n in counts.items() if n)})"),
        Table([">cost", ">size", ">threads", "what"], cells),
        *_rest(rows[len(cells) :]),
    ]


def content(summary: Summary, options: ReportOptions) -> Document:
    rows, is_whole = summary.groups or [], options.lists_everything
    return [
        *_ranking(summary, rows, None if is_whole else _MOST_ROWS),
        *_costliest(summary.costliest_items[: None if is_whole else _MOST_ITEMS]),
        *_unused([row for row in rows if row["unused"]], None if is_whole else _MOST_UNUSED),
    ]
