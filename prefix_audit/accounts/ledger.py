"""Each request's accounts, score, findings and cost: the entries that every report is made from."""

from typing import NamedTuple

from msgspec import Struct

from prefix_audit.accounts.findings import Adapter, Finding, Inspector
from prefix_audit.accounts.layout import Accountant, Accounts
from prefix_audit.accounts.score import Churn, ScoreTerms, dynamic_nodes, measure_churn, score_terms
from prefix_audit.dialects.usage import Usage
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.ir import ONE_HOUR
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.pricing.prices import Rates
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION
from prefix_audit.threads.turn import Turn


class Bill(NamedTuple):
    """A served request's tokens: the provider's where it recorded them, else the model's."""

    total: int
    read: int | None
    write: int | None
    write_1h: int
    is_recorded: bool


class Entry(Struct):
    turn: Turn
    total: int | None
    bill: Bill | None = None
    usd: float | None = None
    lost_usd: float | None = None
    accounts: Accounts | None = None
    churn: Churn | None = None
    terms: ScoreTerms | None = None
    # The score without what only an unknown destination might hold against it.
    certain_score: float | None = None
    findings: list[Finding] = []
    adapter: Adapter | None = None


def _bill(turn: Turn) -> Bill | None:
    usage, outcome = turn.request.usage, turn.outcome
    if usage and (usage.read is not None or not outcome):
        is_hourly = (
            outcome and outcome.prompt.breakpoints and outcome.prompt.breakpoints[-1].ttl_seconds == ONE_HOUR
        )
        hourly = usage.write_1h if usage.write_1h is not None else usage.write if is_hourly else 0
        return Bill(usage.total, usage.read, usage.write, min(hourly or 0, usage.write or 0), True)
    if not outcome:
        return None
    total = outcome.prompt.total
    return Bill(total, *outcome.lookup.within(total), False)


def _output_usd(usage: Usage, rates: Rates) -> float:
    return (usage.output or 0) * (rates.output or 0) / 1e6


def _lost_usd(tokens: int, bill: Bill, rates: Rates) -> float:
    """The lost tokens at the rate paid, less what reading them would have cost."""
    written = min(tokens, bill.write or 0)
    paid = rates.input_usd(tokens, 0, written, min(written, bill.write_1h))
    return round(paid - rates.input_usd(tokens, tokens, 0, 0), 8)


class Ledger:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.accountant = Accountant()
        self._inspector = Inspector(audit.in_time_order, audit.tree.pieces())
        self.entries = [self._entry(turn) for turn in audit.turns]

    def _entry(self, turn: Turn) -> Entry:
        request, outcome = turn.request, turn.outcome
        entry = Entry(
            turn, request.usage.total if request.usage else outcome.prompt.total if outcome else None
        )
        if not request.has_failed:
            self._price(entry)
        if not outcome:
            return entry
        earlier = turn.compared.outcome if turn.compared else None
        entry.accounts = self.accountant.accounts(outcome.prompt)
        entry.churn = measure_churn(
            turn, outcome.prompt, entry.accounts, earlier and self.accountant.layout(earlier.prompt)
        )
        dynamic = dynamic_nodes(turn, outcome.prompt)
        entry.findings, entry.adapter = self._inspector.inspect(turn, outcome, dynamic)
        has_refused_role = entry.adapter.role_rewrite_count > 0
        certain = entry.terms = score_terms(turn, entry.churn, dynamic, has_refused_role)
        if dynamic and turn.provider_reason == UNKNOWN_DESTINATION:
            others = [node for node in dynamic if node.piece.kind != ATTRIBUTION]
            certain = score_terms(turn, entry.churn, others, has_refused_role)
        entry.certain_score = certain.score
        return entry

    def _price(self, entry: Entry) -> None:
        turn, request = entry.turn, entry.turn.request
        bill = entry.bill = _bill(turn)
        rates = bill and self.audit.rates(turn, self.audit.profile(turn), bill.total)
        if not (bill and rates):
            return
        usd = rates.input_usd(bill.total, bill.read or 0, bill.write or 0, bill.write_1h)
        if request.usage:
            usd += _output_usd(request.usage, rates)
            usd += sum(self.audit.setup.prices.extras_usd(request, self.audit.profile(turn)))
        entry.usd = round(usd, 8)
        if turn.verdict:
            entry.lost_usd = (
                _lost_usd(turn.verdict.lost_tokens, bill, rates) if turn.verdict.lost_tokens else 0.0
            )
