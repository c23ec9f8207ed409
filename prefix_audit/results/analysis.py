"""The results that `profile`, `simulate` and a diff of whole captures report."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl
from msgspec import Struct, structs

from prefix_audit.accounts.content.costs import ContentCosts, content_costs
from prefix_audit.accounts.groups import groups_frame
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.errors import AuditError
from prefix_audit.ingest.reread import reread
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import PREFIX_BUCKETS
from prefix_audit.results.filters import Filters
from prefix_audit.results.notes import notes
from prefix_audit.results.record import Record, RecordMaker
from prefix_audit.results.summarize import summarize
from prefix_audit.results.summary import Misses, Summary
from prefix_audit.results.texts import Texts, diff_lines
from prefix_audit.whatif.capacities import Capacity, capacities
from prefix_audit.whatif.scenarios import Scenario, WhatIf
from prefix_audit.whatif.totals import Replayed


class Simulation(Struct):
    summary: Summary
    before: Replayed
    scenarios: list[Scenario]
    other_providers: list[Scenario]
    capacities: list[Capacity]


class Comparison(Struct):
    before: Summary
    after: Summary

    @property
    def new_misses(self) -> list[Misses]:
        """The causes that a fix could remove and that a larger share of requests now has."""
        before, after = self.before, self.after
        if before.totals.unjudged_requests == before.totals.requests - before.totals.failed:
            return []
        shares = {each.group: each.requests / before.totals.requests for each in before.misses}
        fixable = (each for each in after.misses if each.kind in ("avoidable", "conditional"))
        return [each for each in fixable if each.requests / after.totals.requests > shares.get(each.group, 0)]

    @property
    def has_change(self) -> bool:
        """Whether a bucket of the prefix changed its size, or an avoidable miss got more common."""
        old, new = (
            [each.max_tokens for each in side.buckets if each.name in PREFIX_BUCKETS]
            for side in (self.before, self.after)
        )
        return old != new or any(each.is_certain for each in self.new_misses)


class Analysis:
    """Each part is computed when a report first asks for it."""

    def __init__(self, audit: Audit, filters: Filters, by: str | None = None) -> None:
        self.audit, self.filters, self.by = audit, filters, by
        self.ledger = Ledger(audit, filters.select(audit))

    @cached_property
    def content(self) -> ContentCosts:
        return content_costs(self.ledger)

    @cached_property
    def groups(self) -> pl.DataFrame | None:
        if self.by == "content":
            return self.content.rows
        return groups_frame(self.ledger.requests, self.by) if self.by else None

    @cached_property
    def summary(self) -> Summary:
        groups = None if self.groups is None else self.groups.to_dicts()
        summary = summarize(self.ledger, list(dict.fromkeys(notes(self.ledger, self.filters))), groups)
        return (
            structs.replace(summary, costliest_items=self.content.costliest)
            if self.by == "content"
            else summary
        )

    @cached_property
    def advised_summary(self) -> Summary:
        """With the fixes that a replay shows to pay and, where text is revealed, the changed lines."""
        summary = self.summary
        lines = (
            {each.group: its for each, its in self.changed_lines()}
            if self.audit.namer.reveal == "text"
            else {}
        )
        misses = [structs.replace(each, lines=lines.get(each.group, [])) for each in summary.misses]
        return structs.replace(summary, misses=misses, fixes=WhatIf(self.ledger).best_fixes())

    def changed_lines(self) -> Iterator[tuple[Misses, list[str]]]:
        """For the costliest miss of each kind, the lines of its first change with secrets masked."""
        verdicts = {each.request.source: each.verdict for each in self.ledger.judged}
        examples = [
            each
            for each in self.summary.misses
            if each.compared_with and each.segment and each.code != "compaction"
        ]
        wanted = {source for each in examples for source in (each.source, each.compared_with) if source}
        exchanges = reread(self.audit.inputs, self.audit.setup.read, wanted)
        texts = {each.source: Texts(each) for each in exchanges if each.body}
        for misses in examples:
            verdict, before = verdicts[misses.source], misses.compared_with
            if verdict and (change := verdict.first_change) and before in texts and misses.source in texts:
                yield (
                    misses,
                    diff_lines(texts[before].of(change.was), texts[misses.source].of(change.now)).shown,
                )

    def records(self) -> Iterator[Record]:
        return RecordMaker(self.ledger).records()

    def simulate(self, other_providers: Sequence[str]) -> Simulation:
        if not any(each.verdict for each in self.ledger.judged):
            raise AuditError(
                "the capture has no served request with a body or with cache counts to replay",
                "docs/capturing.md shows how to get one",
            )
        what_if = WhatIf(self.ledger)
        return Simulation(
            self.summary,
            what_if.before,
            what_if.every_fix(),
            what_if.on_providers(other_providers),
            capacities(self.ledger),
        )
