"""What a reader must know to trust a report: what was assumed, and what the capture leaves out."""

from collections.abc import Iterator

from prefix_audit.captures.formats import OMISSIONS
from prefix_audit.models import claude_model
from prefix_audit.pipeline import Audit
from prefix_audit.replay.destinations import attribution_of
from prefix_audit.wording import counted


def _other_backends(audit: Audit) -> Iterator[str]:
    if any(turn.verdict and turn.verdict.is_conditional for turn in audit.turns):
        served = [
            audit.at_anthropic[turn] for turn in audit.turns if turn.verdict and turn in audit.at_anthropic
        ]
        rate = sum(each.lookup.read for each in served) / max(1, sum(each.prompt.total for each in served))
        yield (
            f"If this traffic ends at Anthropic, the conditional misses do not happen and the hit rate is "
            f"about {rate:.0%}. Say where it ends with --provider."
        )
    spared = sum(
        attribution_of(turn.request) != attribution_of(turn.previous.request)
        for turn in audit.turns
        if turn.previous and turn.outcome and turn.outcome.profile.attribution != "kept"
        if turn.verdict and not turn.verdict.reason
    )
    if spared:
        yield f"A backend that keeps the attribution block would also miss on {counted(spared, 'request')}."


def notes(audit: Audit) -> Iterator[str]:
    yield from _other_backends(audit)
    pairs = dict.fromkeys((turn.request.model, turn.outcome.profile) for turn in audit.turns if turn.outcome)
    for model, profile in list(pairs)[:50]:
        claude, shown = claude_model(model), audit.namer.model(model) if model else "An unnamed model"
        if profile.follows_claude_rules and not claude:
            yield f"{shown} has no documented cache rules; Claude's usual ones are used."
        elif profile.follows_claude_rules and claude and claude.borrowed_from:
            yield f"{shown} has no documented cache rules; those of {claude.borrowed_from} are used."
    if incomplete := sum(turn.request.is_continuation for turn in audit.turns):
        yield f"Not judged: {counted(incomplete, 'request')} continuing a thread whose start is not captured."
    is_untimed = any(
        turn.request.started is None and turn.previous and audit.profile(turn).ttl_seconds
        for turn in audit.turns
    )
    if is_untimed:
        yield "Requests without a time are taken to follow one another at once, so expiry cannot be seen."
    fields, requests = audit.setup.read.fields, [turn.request for turn in audit.turns]
    unmatched = {
        "--body-field": fields.body and "named fields" not in audit.tally.formats,
        "--usage-field": fields.usage
        and not audit.setup.read.ignore_usage
        and not any(each.usage for each in requests),
        "--time-field": fields.time and all(each.started is None for each in requests),
    }
    yield from (f"{flag} matched nothing." for flag, is_unmatched in unmatched.items() if is_unmatched)
    if audit.setup.read.scope_field and (unscoped := sum(turn.request.scope is None for turn in audit.turns)):
        yield f"The --scope field is missing from {counted(unscoped, 'request')}; these share one cache."
    yield from (OMISSIONS[name] for name in audit.tally.formats if name in OMISSIONS)
