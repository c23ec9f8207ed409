"""Choose the requests that a local engine's chat template renders, and have them rendered."""

from collections.abc import Sequence

from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Comparable
from prefix_audit.cache.view import Fixes
from prefix_audit.captures.inputs import Input
from prefix_audit.fingerprints.options import ReadOptions
from prefix_audit.ingest.reread import reread
from prefix_audit.replay.run import SomeDestinations
from prefix_audit.threads.turn import Turn
from prefix_audit.tokens.hub import OpenTokenizer


def _is_self_hosted(profile: Profile) -> bool:
    return profile.is_local or (profile.layer == "gateway" and profile.cache != "breakpoints")


def render_prompts(
    inputs: Sequence[Input],
    options: ReadOptions,
    turns: Sequence[Turn],
    destinations: SomeDestinations,
    fixes: Fixes,
) -> dict[int, Comparable]:
    tokenizer = options.tokenizer
    if not (isinstance(tokenizer, OpenTokenizer) and tokenizer.template):
        return {}
    from prefix_audit.replay.templates import TemplateRenderer

    wanted = {
        turn.request.source: (turn, destination.profile)
        for turn, destination in zip(turns, destinations, strict=True)
        if destination
        and _is_self_hosted(destination.profile)
        and turn.is_whole
        and not turn.request.parent_id
    }
    renderer, rendered = TemplateRenderer(tokenizer, options.namer), dict[int, Comparable]()
    for exchange in reread(inputs, options, set(wanted)):
        turn, profile = wanted[exchange.source]
        partition = turn.request.scope, turn.request.settings.cache_salt
        rendered[turn.index] = renderer.prompt(exchange, profile, fixes, partition)
    return rendered
