"""Run the analysis over some inputs. Every command starts here."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from prefix_audit.cache.profiles import Profile, Providers
from prefix_audit.cache.prompt import Comparable
from prefix_audit.cache.tree import Tree
from prefix_audit.cache.view import Fixes
from prefix_audit.captures.exchange import Exchange, Source
from prefix_audit.captures.inputs import Input
from prefix_audit.captures.read import CaptureReader
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Shard
from prefix_audit.ingest.merge import merge
from prefix_audit.ingest.workers import Execution, read_shards
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.pricing.prices import Prices, Rates
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION, choose_providers
from prefix_audit.replay.run import Replay
from prefix_audit.threads.linker import Linker
from prefix_audit.threads.turn import Change, Outcome, Turn, Verdict
from prefix_audit.tokens.hub import OpenTokenizer
from prefix_audit.verdicts.changes import changes_between
from prefix_audit.verdicts.judge import judge
from prefix_audit.verdicts.usage_verdicts import judge_by_usage

NO_FIXES = Fixes()


class Setup(Struct, frozen=True):
    read: ReadOptions
    providers: Providers
    prices: Prices
    provider: str | None = None
    execution: Execution = Execution()


class Audit:
    def __init__(self, inputs: Sequence[Input], setup: Setup, shards: Sequence[Shard] | None = None) -> None:
        self.inputs, self.setup, self.namer, self.tree = inputs, setup, setup.read.namer, Tree()
        # `turns` are those that reports cover, in input order; a filter may narrow them.
        self.turns, self.tally = merge(shards or read_shards(inputs, setup.read, setup.execution), self.tree)
        if not self.turns:
            names = (
                ", ".join(source.label for source in inputs[:3])
                if len(inputs) <= 3
                else f"{len(inputs)} files"
            )
            first = "".join(f"; the first is {each.source}" for each in self.tally.skipped[:1])
            found = self.tally.describe()
            raise AuditError(f"no usable request in {names or 'the folder'}", f"found {found}{first}")
        self.in_time_order = sorted(self.turns, key=lambda turn: turn.time)
        # What the same traffic would do at Anthropic, where its destination is unknown.
        self.at_anthropic: dict[Turn, Outcome] = {}

    def link(self) -> "Audit":
        linker = Linker(self.tree, self.namer)
        for turn in self.in_time_order:
            linker.add(turn)
        return self

    def judge(self) -> "Audit":
        choose_providers(self.in_time_order, self.setup.provider)
        outcomes = self.replay()
        for turn in self.in_time_order:
            turn.outcome = outcomes.get(turn)
            turn.changes = _changes(turn, outcomes)
            if turn.request.has_failed:
                continue
            if turn.outcome and (not turn.previous or turn.previous.is_whole):
                turn.verdict = judge(turn, outcomes, turn.changes)
            else:
                turn.verdict = judge_by_usage(turn, self.profile(turn))
        self._mark_conditional_misses()
        return self

    def profile(self, turn: Turn) -> Profile:
        return turn.profile(self.setup.providers)

    def rates(self, turn: Turn, profile: Profile, total: int) -> Rates | None:
        return self.setup.prices.rates(turn.request, profile, total)

    def replay(
        self, fixes: Fixes = NO_FIXES, moved_to: Mapping[str, str] | None = None
    ) -> dict[Turn, Outcome]:
        moved_to = moved_to or {}
        token_prompts = self._token_prompts(fixes, moved_to)
        return Replay(self.tree, self.setup.providers, fixes, moved_to, token_prompts).run(self.in_time_order)

    def exchanges(self, wanted: set[Source]) -> Iterator[Exchange]:
        """Read some requests again, for the few steps that need their text."""
        reader = CaptureReader(self.namer, self.setup.read.fields)
        for source in self.inputs:
            lines = {each.line for each in wanted if each.file == source.label}
            if lines or source.is_raw_bodies:
                items = reader.read(source, lines)
                yield from (item for item in items if isinstance(item, Exchange) and item.source in wanted)

    def _token_prompts(self, fixes: Fixes, moved_to: Mapping[str, str]) -> dict[Source, Comparable]:
        tokenizer = self.setup.read.tokenizer
        if not (isinstance(tokenizer, OpenTokenizer) and tokenizer.template):
            return {}
        from prefix_audit.replay.templates import TemplateRenderer

        local = {}
        for turn in self.in_time_order:
            request = turn.request
            profile = turn.profile(self.setup.providers, moved_to)
            is_self_hosted = profile.is_local or (
                profile.layer == "gateway" and profile.cache != "breakpoints"
            )
            if is_self_hosted and turn.is_whole and not request.parent_id:
                local[request.source] = profile, fixes, (request.scope, request.settings.cache_salt)
        renderer = TemplateRenderer(tokenizer, self.namer)
        return {
            each.source: renderer.prompt(each, *local[each.source]) for each in self.exchanges(set(local))
        }

    def _mark_conditional_misses(self) -> None:
        """Only a miss that Anthropic would have too is certain at an unknown destination."""
        doubtful = [
            turn
            for turn in self.in_time_order
            if turn.provider_reason == UNKNOWN_DESTINATION and turn.verdict and turn.verdict.reason
            if any(change.segment == ATTRIBUTION for change in turn.changes)
        ]
        if not doubtful:
            return
        self.at_anthropic = self.replay(moved_to={doubtful[0].provider: "anthropic"})
        for turn in doubtful:
            here = turn.verdict
            assert here
            there: Verdict = judge(turn, self.at_anthropic, _changes(turn, self.at_anthropic))
            if there.reason == here.reason:
                continue
            if there.is_avoidable:
                there.further_causes = (*there.further_causes, "dynamic_attribution_block")
                there.expected_read, turn.verdict = here.expected_read, there
            elif here.is_avoidable:
                here.is_conditional = True


def _changes(turn: Turn, outcomes: Mapping[Turn, Outcome]) -> tuple[Change, ...]:
    outcome, earlier = outcomes.get(turn), outcomes.get(turn.compared) if turn.compared else None
    return (
        changes_between(earlier.prompt, outcome.prompt, turn.request.history_key)
        if outcome and earlier
        else ()
    )


def run_audit(inputs: Sequence[Input], setup: Setup) -> Audit:
    return Audit(inputs, setup).link().judge()
