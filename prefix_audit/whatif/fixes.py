"""The fixes that can be replayed, and which of them would change a capture."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from prefix_audit.cache.view import Fixes
from prefix_audit.models import model_identity
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import ATTRIBUTION
from prefix_audit.replay.destinations import Destination, Destinations
from prefix_audit.replay.run import NO_FIXES
from prefix_audit.verdicts.remedies import marker_name, remedy_for
from prefix_audit.verdicts.types import Judged


class Fix(Struct, frozen=True):
    name: str
    title: str
    how: str
    fixes: Fixes = NO_FIXES
    # The misses that it cures. `profile` replays it only where one of them occurred...
    causes: tuple[str, ...] = ()
    # ...or where it can pay without any miss.
    is_always_tried: bool = False
    # Where each request goes instead.
    reroute: Callable[[Audit], Destinations] | None = None
    # Whether that is another provider altogether.
    is_elsewhere: bool = False
    # True or False where it is for subagents alone, or for main threads alone.
    for_subagents: bool | None = None
    # The size at which a conversation is summarized.
    compacts_at: int = 0
    # Fixes that set the same thing share this, and only the best of them is advised.
    setting: str = ""
    is_already_on: bool = False
    # It is listed for comparison, and its parts are advised each on its own.
    is_sum_of_others: bool = False

    @property
    def is_advisable(self) -> bool:
        return bool(self.causes or self.is_always_tried) and not self.is_sum_of_others


STABILIZER = Fixes(
    strips_attribution=True,
    stabilizes_tools=True,
    moves_dynamic_values=True,
    keeps_system_messages_in_place=True,
    tidies_system=True,
    adds_missing_markers=True,
)


def _on_first_routes(audit: Audit) -> Destinations:
    first: dict[object, Destination] = {}
    # A gateway makes up a session for each request that names none.
    uses = Counter(each.request.session for each in audit.judged if each.request.session)
    sessions = [
        each.request.session if uses[each.request.session or ""] > 1 else each.turn.thread
        for each in audit.judged
    ]
    return tuple(
        [
            first.setdefault((session, model_identity(each.request.model)), each.destination)
            for each, session in zip(audit.judged, sessions, strict=True)
        ]
    )


def routing_fixes(judged: Sequence[Judged]) -> Iterator[Fix]:
    if moved := next(
        (each for each in judged if each.verdict and each.verdict.reason == "route_changed"), None
    ):
        how, title = remedy_for("route_changed", moved), "Keep each session on one route"
        yield Fix("sticky_routing", title, how, causes=("route_changed",), reroute=_on_first_routes)


def request_fixes(audit: Audit, judged: Sequence[Judged]) -> Iterator[Fix]:
    """Changes to what is sent. None rests on what the log cannot show."""
    whole = [(each, outcome) for each in judged if (outcome := each.whole)]
    if not whole:
        return
    example = whole[-1][0]
    heads, profiles = {each.prompt.head for _, each in whole}, {each.profile for _, each in whole}
    system = {piece for head in heads for piece in head.system}
    tools = {piece for its in {head.tool_set for head in heads} for piece in its.kept}

    def remedy(name: str, title: str, fixes: Fixes, *causes: str) -> Fix:
        return Fix(name, title, remedy_for(causes[0], example), fixes, causes)

    if any(piece.kind == ATTRIBUTION for piece in system):
        fixes = Fixes(strips_attribution=True)
        yield remedy("strip_attribution", "Strip the attribution block", fixes, "dynamic_attribution_block")
    if tools:
        fixes, causes = Fixes(stabilizes_tools=True), ("tool_order_changed", "key_order_changed")
        yield remedy("stabilize_tools", "Sort tools and schema keys", fixes, *causes)
    if any(piece.is_dynamic and piece.kind != ATTRIBUTION for piece in system):
        how = "`prefix-audit stabilize` moves them behind the stable prefix. Removing them saves more."
        fixes = Fixes(moves_dynamic_values=True)
        yield Fix("move_dynamic_values", "Move dynamic system lines", how, fixes, ("dynamic_system_value",))
    if any(profile.later_system == "hoisted" for profile in profiles):
        fixes = Fixes(keeps_system_messages_in_place=True)
        yield remedy(
            "system_messages_in_place", "Keep system messages in place", fixes, "system_message_hoisted"
        )
    if any(profile.cache == "breakpoints" for profile in profiles):
        how = f"Put `{marker_name(example)}` after the system prompt, the project context and the last block."
        fixes, causes = Fixes(places_breakpoints=True), ("no_breakpoint", "lookback_exceeded")
        yield Fix("better_breakpoints", "Place better cache markers", how, fixes, causes)

    called = audit.traffic.called_tools
    unused = frozenset(tool.tool for tool in tools if called and tool.tool not in called)
    if unused:
        how = "Leave them out from the first request on, if they are never needed."
        yield Fix("drop_unused_tools", "Drop every tool never called", how, Fixes(dropped_tools=unused))
