"""The stages of the analysis, in order. Each takes frozen values and returns one."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct, structs

from prefix_audit.cache.profiles import Providers
from prefix_audit.captures.inputs import Input
from prefix_audit.errors import AuditError
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.fingerprints.types import Form, Shard, Tally
from prefix_audit.ingest.arrival import Capture
from prefix_audit.ingest.merge import as_given, merge, tally_of
from prefix_audit.ingest.usage import correct_usage
from prefix_audit.ingest.workers import Execution, read_shards
from prefix_audit.pricing.prices import Prices
from prefix_audit.privacy.names import Namer
from prefix_audit.redaction.file import is_redacted
from prefix_audit.redaction.reading import read_redacted
from prefix_audit.replay.destinations import UNKNOWN_DESTINATION, Destinations, choose_destinations
from prefix_audit.replay.learn import learn_rules
from prefix_audit.replay.paths import trace_paths
from prefix_audit.replay.rendering import render_prompts
from prefix_audit.replay.run import NO_FIXES, Outcomes, Traffic, replay, replay_with
from prefix_audit.threads.linker import link, link_pair
from prefix_audit.threads.turn import Turn
from prefix_audit.verdicts.judge import as_far_as_certain, is_doubtful, judge
from prefix_audit.verdicts.types import Judged


class Setup(Struct, frozen=True):
    read: ReadOptions
    providers: Providers
    prices: Prices
    provider: str | None = None
    execution: Execution = Execution()


class Audit(Struct, frozen=True, eq=False):
    inputs: Sequence[Input]
    setup: Setup
    tally: Tally
    traffic: Traffic
    # Each of these is in time order, by `Turn.index`.
    destinations: Destinations
    outcomes: Outcomes
    judged: tuple[Judged, ...]
    # What the traffic would do at Anthropic. Empty unless a miss depends on an unknown destination.
    at_anthropic: Outcomes

    @property
    def namer(self) -> Namer:
        return self.setup.read.namer


class Reading(Struct, frozen=True):
    shards: list[Shard]
    # The inputs whose text can be read again.
    inputs: Sequence[Input]
    # A redacted file brings its own names, prices and named fields.
    setup: Setup


def read_inputs(inputs: Sequence[Input], setup: Setup) -> Reading:
    if files := list(filter(is_redacted, inputs)):
        others = [each for each in inputs if each not in files]
        found = read_redacted(files, others, setup.read, setup.prices, setup.execution)
        reading = Reading(found.shards, (), structs.replace(setup, read=found.options, prices=found.prices))
    else:
        reading = Reading(read_shards(inputs, setup.read, setup.execution), inputs, setup)
    if not any(requests for shard in reading.shards for requests in shard.requests):
        raise _nothing_found(inputs, tally_of(reading.shards))
    return reading


def run_audit(inputs: Sequence[Input], setup: Setup) -> Audit:
    return audit_of(read_inputs(inputs, setup))


def audit_of(reading: Reading) -> Audit:
    capture, setup = correct_usage(merge(reading.shards)), reading.setup
    return _audit(capture, link(capture, setup.read.namer), reading.inputs, setup)


def compare(pair: Sequence[Shard], setup: Setup) -> tuple[Judged, ...]:
    """Judge the second of two requests against the first."""
    capture = as_given(pair)
    return _audit(capture, link_pair(capture, setup.read.namer), (), setup).judged


def _audit(capture: Capture, turns: tuple[Turn, ...], inputs: Sequence[Input], setup: Setup) -> Audit:
    render = partial(render_prompts, inputs, setup.read, turns)
    called_tools = frozenset(piece.tool for piece in capture.tree.pieces() if piece.form == Form.CALL)
    traffic = Traffic(turns, trace_paths(turns, capture.tree), capture.tree, called_tools, render)
    providers, has_own_routes = setup.providers, bool(setup.read.route_field)
    destinations = choose_destinations(turns, providers, setup.provider, has_own_routes=has_own_routes)
    destinations, outcomes = learn_rules(traffic, destinations, replay(traffic, destinations), providers)
    judged = judge(traffic, destinations, outcomes)
    at_anthropic: Outcomes = ()
    if any(map(is_doubtful, judged)):
        moved = _assuming_anthropic(destinations, providers)
        at_anthropic = replay_with(NO_FIXES, traffic, moved, outcomes)
        judged = tuple(map(as_far_as_certain, judged, judge(traffic, moved, at_anthropic)))
    return Audit(inputs, setup, capture.tally, traffic, destinations, outcomes, judged, at_anthropic)


def _assuming_anthropic(destinations: Destinations, providers: Providers) -> Destinations:
    unknown = {each for each in destinations if each.reason == UNKNOWN_DESTINATION}
    moved = {each: each.moved_to("anthropic", providers) for each in unknown}
    return tuple([moved.get(each, each) for each in destinations])


def _nothing_found(inputs: Sequence[Input], tally: Tally) -> AuditError:
    names = ", ".join(source.label for source in inputs) if len(inputs) <= 3 else f"{len(inputs)} files"
    first = "".join(f"; the first is {each.source}" for each in tally.skipped[:1])
    return AuditError(f"no usable request in {names or 'the folder'}", f"found {tally.describe()}{first}")
