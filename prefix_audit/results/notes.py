"""What a reader must know to trust a report: what was assumed, and what the capture leaves out."""

from collections.abc import Iterator, Sequence

from prefix_audit import tolerances
from prefix_audit.accounts.ledger import Ledger
from prefix_audit.captures.evidence import BlindSpot
from prefix_audit.captures.formats import FORMATS
from prefix_audit.models import claude_model
from prefix_audit.replay.destinations import attribution_of
from prefix_audit.results.filters import Filters
from prefix_audit.verdicts.types import Judged
from prefix_audit.wording import counted

_MOST_MODELS = 50


def _requests(count: int) -> str:
    return counted(count, "request")


def _other_backends(ledger: Ledger) -> Iterator[str]:
    judged, at_anthropic = ledger.judged, ledger.audit.at_anthropic
    if at_anthropic and any(each.verdict and each.verdict.is_conditional for each in judged):
        served = [there for each in judged if each.verdict and (there := at_anthropic[each.turn.index])]
        rate = sum(each.lookup.read for each in served) / max(1, sum(each.prompt.total for each in served))
        yield (
            f"If this traffic ends at Anthropic, the conditional misses do not happen and the hit rate is "
            f"about {rate:.0%}. Say where it ends with --provider."
        )
    spared = sum(
        attribution_of(each.request) != attribution_of(each.turn.previous.request)
        for each in judged
        if each.is_comparable and each.turn.previous and each.destination.profile.attribution != "kept"
        if each.verdict and not each.verdict.reason
    )
    if spared:
        yield f"A backend that keeps the attribution block would also miss on {_requests(spared)}."


def _rules(ledger: Ledger) -> Iterator[str]:
    for destination in list(dict.fromkeys(each.destination for each in ledger.judged if each.turn.is_whole))[
        :_MOST_MODELS
    ]:
        model, claude = destination.model, claude_model(destination.model)
        shown = ledger.audit.namer.model(model) or "An unnamed model"
        if destination.profile.follows_claude_rules and not claude:
            yield f"{shown} has no documented cache rules; Claude's usual ones are used."
        elif destination.profile.follows_claude_rules and claude and claude.borrowed_from:
            yield f"{shown} has no documented cache rules; those of {claude.borrowed_from} are used."
    if (share := ledger.unreproduced_share) > tolerances.UNREPRODUCED_INPUT:
        yield (
            f"The cache model does not reproduce this capture: it misplaces {share:.0%} of the follow-ups' "
            "input, so no saving is offered. Name the backend with --provider, or describe it in [providers]."
        )


def _doubtful_usage(ledger: Ledger) -> Iterator[str]:
    judged = ledger.judged
    if twice := sum(each.request.was_double_counted for each in judged):
        yield f"The usage of {_requests(twice)} counts cached tokens twice; here they count once."
    oversized = sum(
        usage.total
        > tolerances.LARGEST_COUNTING_ERROR * outcome.prompt.counted_total + tolerances.HIDDEN_FRAMING
        for each in judged
        if (outcome := each.whole) and (usage := each.request.usage) and not each.request.omits_system
    )
    if oversized:
        yield (
            f"The recorded total of {_requests(oversized)} is far above the request's own size: a server "
            "tool or a gateway added to it."
        )
    requests = (each.request for each in judged)
    stated = [each.stated_usd or (each.usage.stated_usd if each.usage else None) for each in requests]
    pairs = (
        [pair for pair in zip(stated, ledger.costs["cost_usd"], strict=True) if all(pair)]
        if any(stated)
        else []
    )
    theirs, ours = (sum(pair[side] or 0 for pair in pairs) for side in (0, 1))
    if abs(ours - theirs) > tolerances.STATED_COST.of(theirs):
        yield (
            f"The log states ${theirs:,.4f} for {_requests(len(pairs))} that cost ${ours:,.4f} at the "
            "prices used here. If you have other prices, set them in [prices]."
        )


def _unreported(judged: Sequence[Judged]) -> Iterator[str]:
    silent = (each for each in judged if (usage := each.request.usage) and usage.read is None)
    for profile in dict.fromkeys(each.destination.profile for each in silent):
        if profile.counts_option:
            yield (
                f"{profile.name} reported no cached tokens, so its reads are predicted. "
                f"Start it with {profile.counts_option} to record them."
            )


def _unseen(judged: Sequence[Judged]) -> Iterator[str]:
    if incomplete := sum(each.request.is_continuation for each in judged):
        yield f"Not judged: {_requests(incomplete)} continuing a thread whose start is not captured."
    if cut := sum(BlindSpot.TRUNCATED_STRINGS in each.request.blind_spots for each in judged):
        yield f"The log truncates the text of {_requests(cut)}, so only their usage is judged."
    if any(
        each.request.started is None and each.turn.previous and each.destination.profile.ttl_seconds
        for each in judged
    ):
        yield "Requests without a time are taken to follow one another at once, so expiry cannot be seen."


def _options(ledger: Ledger, filters: Filters) -> Iterator[str]:
    read, requests = ledger.audit.setup.read, [each.request for each in ledger.judged]
    if read.scope_field and (unscoped := sum(each.scope is None for each in requests)):
        yield f"The --scope field is missing from {_requests(unscoped)}; these share one cache."
    if untimed := filters.untimed(ledger.audit):
        yield f"--since and --until leave out {_requests(untimed)} without a time."


def notes(ledger: Ledger, filters: Filters) -> Iterator[str]:
    yield from _other_backends(ledger)
    yield from _rules(ledger)
    yield from _doubtful_usage(ledger)
    yield from _unreported(ledger.judged)
    yield from _unseen(ledger.judged)
    yield from _options(ledger, filters)
    yield from (
        each.note for name, each in FORMATS.items() if each.note and name in ledger.audit.tally.formats
    )
