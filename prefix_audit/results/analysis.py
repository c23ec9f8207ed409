"""The results that `profile`, `simulate` and a diff of whole captures report."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import polars as pl
from msgspec import Struct

from prefix_audit.accounts import frames
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.context import session_hmac
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import PREFIX_BUCKETS
from prefix_audit.results.record import Record, RecordMaker
from prefix_audit.results.summary import Misses, Summary, summarize
from prefix_audit.results.texts import Texts, diff_lines
from prefix_audit.threads.turn import Turn
from prefix_audit.whatif.scenarios import Replayed, Scenario, WhatIf


class Filters(Struct):
    """They narrow the report. The replay still sees every request, as the cache did."""

    since: float | None = None
    until: float | None = None
    model: str = ""
    session: str = ""

    def apply(self, audit: Audit) -> Audit:
        by_id = session_hmac(self.session, audit.namer)

        def is_wanted(turn: Turn) -> bool:
            request, time, session = turn.request, turn.request.started, turn.request.session or ""
            return (
                (self.since is None or (time is not None and time >= self.since))
                and (self.until is None or (time is not None and time < self.until))
                and (not self.model or self.model in request.model or fnmatchcase(request.model, self.model))
                and (
                    not self.session
                    or session == by_id
                    or session.partition(":")[2].startswith(self.session.rpartition(":")[2])
                )
            )

        if self != Filters():
            audit.turns = list(filter(is_wanted, audit.turns))
        if not audit.turns:
            raise AuditError("no request passes the filters")
        return audit


class Simulation(Struct):
    summary: Summary
    before: Replayed
    scenarios: list[Scenario]
    other_providers: list[Scenario]


class Comparison(Struct):
    before: Summary
    after: Summary

    @property
    def new_misses(self) -> list[Misses]:
        """The causes that a fix could remove and that a larger share of requests now has."""
        before, after = self.before, self.after
        shares = {(each.code, each.kind): each.requests / before.totals.requests for each in before.misses}
        fixable = (each for each in after.misses if each.kind != "expected")
        return [
            each
            for each in fixable
            if each.requests / after.totals.requests > shares.get((each.code, each.kind), 0)
        ]

    @property
    def has_change(self) -> bool:
        """Whether a bucket of the prefix changed its size, or an avoidable miss got more common."""
        old, new = (
            [each.max_tokens for each in side.buckets if each.name in PREFIX_BUCKETS]
            for side in (self.before, self.after)
        )
        return old != new or any(each.kind == "avoidable" for each in self.new_misses)


class Analysis:
    """Each part is computed when a report first asks for it."""

    def __init__(self, audit: Audit, by: str | None = None) -> None:
        self.audit, self.ledger, self.by = audit, Ledger(audit), by

    @cached_property
    def requests(self) -> pl.DataFrame:
        return frames.requests_frame(self.ledger)

    @cached_property
    def summary(self) -> Summary:
        summary = summarize(self.ledger, self.requests)
        if self.by:
            summary.groups = frames.groups_frame(self.requests, self.by).to_dicts()
        return summary

    @cached_property
    def advised_summary(self) -> Summary:
        """With the fixes that a replay shows to pay and, where text is revealed, the changed lines."""
        self.summary.fixes = WhatIf(self.audit).best_fixes()
        if self.audit.namer.reveal == "text":
            for misses, lines in self.changed_lines():
                misses.lines = lines
        return self.summary

    def changed_lines(self) -> Iterator[tuple[Misses, list[str]]]:
        """For the costliest miss of each kind, the lines of its first change with secrets masked."""
        turns = {turn.request.source: turn for turn in self.audit.turns}
        examples = [
            each
            for each in self.summary.misses
            if each.compared_with and each.segment and each.code != "compaction"
        ]
        wanted = {source for each in examples for source in (each.source, each.compared_with) if source}
        texts = {each.source: Texts(each) for each in self.audit.exchanges(wanted) if each.body}
        for misses in examples:
            verdict, before = turns[misses.source].verdict, misses.compared_with
            if verdict and (change := verdict.first_change) and before in texts and misses.source in texts:
                yield (
                    misses,
                    diff_lines(texts[before].of(change.was), texts[misses.source].of(change.now)).shown,
                )

    def records(self) -> Iterator[Record]:
        maker = RecordMaker(self.audit.namer)
        return (maker.record(entry, self.audit.profile(entry.turn)) for entry in self.ledger.entries)

    def simulate(self, other_providers: Sequence[str]) -> Simulation:
        if not any(turn.outcome and not turn.request.has_failed for turn in self.audit.turns):
            raise AuditError(
                "the capture has no served request with a body to replay",
                "docs/capturing.md shows how to get one",
            )
        what_if = WhatIf(self.audit)
        return Simulation(
            self.summary, what_if.before, what_if.every_fix(), what_if.on_providers(other_providers)
        )
