"""The accounts of the requests that a report covers. Each is made when it is first asked for."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl
from msgspec import Struct

from prefix_audit.accounts import frames
from prefix_audit.accounts.charges import Charge, charge_of, charges_frame, cost_columns, rates_of
from prefix_audit.accounts.findings import Adapter, Finding, Inspector
from prefix_audit.accounts.layout import Accountant, Accounts
from prefix_audit.accounts.score import Churn, ScoreTerms, dynamic_nodes, measure_churn, score_terms
from prefix_audit.cache.prompt import Prompt
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.pricing.prices import Prices, Rates
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION
from prefix_audit.replay.run import Outcome
from prefix_audit.replay.weighing import is_reproduced
from prefix_audit.verdicts.types import Judged


class Inspection(Struct, frozen=True, gc=False):
    """What only a whole request shows."""

    prompt: Prompt
    accounts: Accounts
    churn: Churn
    terms: ScoreTerms
    # The score without what only an unknown destination might hold against it.
    certain_score: float
    findings: list[Finding]
    adapter: Adapter


def costs_frame(
    judged: Sequence[Judged], charges: Sequence[Charge | None], rates: Sequence[Rates | None], prices: Prices
) -> pl.DataFrame:
    frame = frames.verdicts_frame(judged).hstack(charges_frame(judged, charges, rates, prices))
    return frame.lazy().with_columns(**cost_columns()).collect()


def lost_usd(judged: Judged, prices: Prices) -> float | None:
    charge = charge_of(judged)
    usd: float | None = costs_frame([judged], [charge], [rates_of(judged, charge, prices)], prices)[
        "lost_usd"
    ][0]
    return usd


def _unreproduced_share(judged: Sequence[Judged]) -> float:
    """How much of the follow-ups' input the model puts on the wrong side of the cache, for no known cause."""
    wrong = total = 0
    for each in judged:
        verdict, usage = each.verdict, each.request.usage
        if (
            verdict
            and usage
            and usage.read is not None
            and verdict.expected_read is not None
            and each.turn.previous
        ):
            total += usage.total
            is_understood = (
                verdict.reason and verdict.miss_class != "unexplained" and verdict.expected_read > usage.read
            )
            if not (
                verdict.expected_read == usage.read
                or is_understood
                or is_reproduced(verdict.expected_read, usage.read, usage.total)
            ):
                wrong += abs(verdict.expected_read - usage.read)
    return wrong / max(total, 1)


class Ledger:
    """Every list and frame here has one item for each of `judged`, in that order."""

    def __init__(self, audit: Audit, judged: Sequence[Judged]) -> None:
        self.audit, self.judged = audit, judged
        self._accountant = Accountant()

    @cached_property
    def charges(self) -> list[Charge | None]:
        return list(map(charge_of, self.judged))

    @cached_property
    def rates(self) -> list[Rates | None]:
        prices = self.audit.setup.prices
        return [rates_of(*each, prices) for each in zip(self.judged, self.charges, strict=True)]

    @cached_property
    def inspections(self) -> list[Inspection | None]:
        return [self._inspect(each, outcome) if (outcome := each.whole) else None for each in self.judged]

    @cached_property
    def costs(self) -> pl.DataFrame:
        return costs_frame(self.judged, self.charges, self.rates, self.audit.setup.prices)

    @cached_property
    def figures(self) -> pl.DataFrame:
        """All that totals are made of."""
        inspected = [(each.accounts, each.terms) if each else None for each in self.inspections]
        return frames.facts_frame(self.judged).hstack(frames.prefixes_frame(inspected)).hstack(self.costs)

    @cached_property
    def requests(self) -> pl.DataFrame:
        return frames.labels_frame(self.judged, self.audit.namer).hstack(self.figures)

    @cached_property
    def unreproduced_share(self) -> float:
        return _unreproduced_share(self.judged)

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self.audit.traffic)

    def _inspect(self, judged: Judged, outcome: Outcome) -> Inspection:
        prompt, compared = outcome.prompt, judged.turn.compared
        earlier = judged.earlier if compared and compared.is_whole else None
        accounts = self._accountant.accounts(prompt)
        churn = measure_churn(
            judged, prompt, accounts, self._accountant.layout(earlier.prompt) if earlier else None
        )
        dynamic = dynamic_nodes(judged, prompt)
        findings, adapter = self._inspector.inspect(judged, outcome, dynamic)
        has_refused_role = adapter.role_rewrite_count > 0
        certain = terms = score_terms(outcome, earlier, churn, dynamic, has_refused_role)
        if dynamic and judged.destination.reason == UNKNOWN_DESTINATION:
            others = [node for node in dynamic if node.piece.kind != ATTRIBUTION]
            certain = score_terms(outcome, earlier, churn, others, has_refused_role)
        return Inspection(prompt, accounts, churn, terms, certain.score, findings, adapter)
