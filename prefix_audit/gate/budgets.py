"""Hold a capture to its lowest score and hit rate, and to its largest sizes."""

from collections.abc import Iterator
from statistics import mean

from prefix_audit.accounts.frames import TOKEN_COLUMNS, total_input
from prefix_audit.codes import CODES, FINDINGS
from prefix_audit.config import Budgets
from prefix_audit.errors import unknown_name
from prefix_audit.gate.coverage import coverage, prefix_coverage, served, shows_prefix
from prefix_audit.gate.result import REFUSED, Figure, Gap, Observation
from prefix_audit.gate.sizes import SERVER, Size, Sizes, hidden_server, largest_tokens
from prefix_audit.prefix.segments import MCP
from prefix_audit.results.analysis import Analysis
from prefix_audit.verdicts.types import Judged

_TOTAL, _EACH_SERVER = "total_input", f"{SERVER}*"
_TOKEN_BUDGETS = (_TOTAL, *TOKEN_COLUMNS)
_MOST_DECIMALS = 9


def validate(budgets: Budgets) -> None:
    for code in (*budgets.fail_on, *budgets.allow):
        if code not in (*CODES, REFUSED):
            raise unknown_name("code", code, CODES)
    for name in budgets.max_tokens:
        if name not in _TOKEN_BUDGETS and not name.startswith(SERVER):
            raise unknown_name("token budget", name, [*_TOKEN_BUDGETS, f"{SERVER}NAME", _EACH_SERVER])


def _against_least(value: float, least: float, style: str) -> str:
    """With as many decimals as it takes to tell the two apart."""
    for decimals in range(1, _MOST_DECIMALS + 1):
        shown, budget = (f"{each:.{decimals}{style}}" for each in (value, least))
        if shown != budget or value == least:
            break
    return f"{shown}, {'below' if value < least else 'which meets'} the budget of {budget}"


def _score(analysis: Analysis, least: float) -> Iterator[Observation]:
    yield from prefix_coverage(analysis, "min_score")
    ledger = analysis.ledger
    pairs = zip(ledger.judged, ledger.inspections, strict=True)
    if scored := [(its, each) for each, its in pairs if its and shows_prefix(each)]:
        value = round(mean(its.certain_score for its, _ in scored), _MOST_DECIMALS)
        basis = " without conditional misses" * any(its.certain_score != its.terms.score for its, _ in scored)
        message = f"The stability score{basis} is {_against_least(value, least, 'f')}."
        source = min(scored, key=lambda pair: pair[0].certain_score)[1].request.source
        yield Figure("min_score", "stability_score", value, least, "points", value >= least, message, source)


def _hit_rate(analysis: Analysis, least: float) -> Iterator[Observation]:
    ledger, at_anthropic = analysis.ledger, analysis.audit.at_anthropic
    charges = {
        judged: charge
        for judged, charge in zip(ledger.judged, ledger.charges, strict=True)
        if charge and charge.total and charge.read is not None
        if charge.is_recorded or shows_prefix(judged)
    }
    lack = "min_hit_rate leaves out {} with neither a recorded read nor a whole body that was served."
    yield from coverage(served(analysis), charges.__contains__, lack)
    if not charges:
        return
    read = conditional = 0
    for judged, charge in charges.items():
        read += charge.read or 0
        # Conditional misses must not fail a build, so Anthropic's read counts where it is larger.
        if at_anthropic and not charge.is_recorded and (there := at_anthropic[judged.turn.index]):
            conditional += max(0, there.lookup.read - (charge.read or 0))
    value = (read + conditional) / sum(each.total for each in charges.values())
    what = "hit rate" if all(each.is_recorded for each in charges.values()) else "predicted hit rate"
    what += " without conditional misses" * bool(conditional)
    message, source = f"The {what} is {_against_least(value, least, '%')}.", ledger.judged[0].request.source
    yield Figure("min_hit_rate", "hit_rate", value, least, "share", value >= least, message, source)


def _tokens(name: str, size: Size, most: int, *, is_exact: bool = False) -> Figure:
    is_within = size.amount <= most
    message = f"{name} has {'' if is_exact else '~'}{size.amount:,} tokens, "
    message += f"{'within' if is_within else 'over'} the budget of {most:,}."
    return Figure("max_tokens", name, size.amount, most, "tokens", is_within, message, size.source)


def _shows_total(judged: Judged) -> bool:
    return judged.request.usage is not None or shows_prefix(judged)


def _total(analysis: Analysis, most: int) -> Iterator[Observation]:
    yield from coverage(
        served(analysis), _shows_total, _TOTAL + " leaves out {} with no usage or whole body."
    )
    if sized := {each: total_input(each) or 0 for each in analysis.ledger.judged if _shows_total(each)}:
        largest = max(sized, key=sized.__getitem__)
        request = largest.request
        yield _tokens(_TOTAL, Size(sized[largest], request.source), most, is_exact=request.usage is not None)


def _servers(analysis: Analysis, sizes: Sizes) -> Sizes:
    """A server whose tools are all deferred is there, and takes no tokens."""
    requests = {each.request.tools: each.request.source for each in analysis.ledger.judged}
    offered = {
        tool.segment: Size(0, source)
        for tools, source in requests.items()
        for tool in tools
        if tool.kind == MCP
    }
    return offered | {name: size for name, size in sizes.items() if name.startswith(SERVER)}


def _parts(analysis: Analysis, budgets: dict[str, int]) -> Iterator[Observation]:
    yield from prefix_coverage(analysis, f"The budget for {', '.join(budgets)}")
    if not (sizes := largest_tokens(analysis)):
        return
    servers, namer = _servers(analysis, sizes), analysis.audit.namer
    by_hidden_name = {hidden_server(name, namer): size for name, size in servers.items()}
    for name, most in budgets.items():
        if name == _EACH_SERVER and servers:
            yield from (_tokens(server, size, most) for server, size in servers.items())
        elif (
            size := by_hidden_name.get(hidden_server(name, namer)) if name.startswith(SERVER) else sizes[name]
        ):
            yield _tokens(name, size, most)
        else:
            yield Gap(
                f"The budget {name} matches no MCP server in the capture.",
                "`prefix-audit profile --reveal names` lists the servers. The budget `mcp` needs none.",
                analysis.ledger.judged[0].request.source,
            )


def hold_to_budgets(analysis: Analysis, budgets: Budgets) -> Iterator[Observation]:
    if budgets.min_score is not None:
        yield from _score(analysis, budgets.min_score)
    if budgets.min_hit_rate is not None:
        yield from _hit_rate(analysis, budgets.min_hit_rate)
    if _TOTAL in budgets.max_tokens:
        yield from _total(analysis, budgets.max_tokens[_TOTAL])
    if parts := {name: most for name, most in budgets.max_tokens.items() if name != _TOTAL}:
        yield from _parts(analysis, parts)
    if findings := [code for code in budgets.fail_on if code in FINDINGS and code not in budgets.allow]:
        yield from prefix_coverage(analysis, f"--fail-on {', '.join(findings)}")
