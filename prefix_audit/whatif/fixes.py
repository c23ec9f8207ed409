"""The fixes that can be replayed, and which of them would change a capture."""

from msgspec import Struct, structs

from prefix_audit.accounts.findings import called_tools
from prefix_audit.cache.view import Fixes
from prefix_audit.codes import CAUSES
from prefix_audit.models import claude_model
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.ir import FIVE_MINUTES, ONE_HOUR
from prefix_audit.prefix.segments import ATTRIBUTION, MCP


class Fix(Struct):
    title: str
    how: str
    fixes: Fixes
    # The misses that it answers. `profile` replays it only where one of them occurred...
    causes: tuple[str, ...] = ()
    # ...or where it can pay without any miss.
    is_always_tried: bool = False


STABILIZER = Fixes(
    strips_attribution=True,
    stabilizes_tools=True,
    moves_dynamic_values=True,
    keeps_system_messages_in_place=True,
    tidies_system=True,
    adds_missing_markers=True,
)


def _remedy(title: str, fixes: Fixes, *causes: str) -> Fix:
    return Fix(title, CAUSES[causes[0]].remedy, fixes, causes)


_FIXES = {
    "strip_attribution": _remedy(
        "Strip the attribution block", Fixes(strips_attribution=True), "dynamic_attribution_block"
    ),
    "stabilize_tools": _remedy(
        "Sort tools and schema keys", Fixes(stabilizes_tools=True), "tool_order_changed", "key_order_changed"
    ),
    "move_dynamic_values": Fix(
        "Move dynamic system lines",
        "`prefix-audit stabilize` moves them behind the stable prefix. Removing them saves more.",
        Fixes(moves_dynamic_values=True),
        ("dynamic_system_value",),
    ),
    "system_messages_in_place": _remedy(
        "Keep system messages in place", Fixes(keeps_system_messages_in_place=True), "system_message_hoisted"
    ),
    "ttl_5m": Fix(
        "Use the 5-minute TTL",
        "Set FORCE_PROMPT_CACHING_5M=1.",
        Fixes(ttl_seconds=FIVE_MINUTES),
        is_always_tried=True,
    ),
    "ttl_1h": Fix(
        "Use the 1-hour TTL", "Set ENABLE_PROMPT_CACHING_1H=1.", Fixes(ttl_seconds=ONE_HOUR), ("ttl_expired",)
    ),
    "better_breakpoints": Fix(
        "Place better cache markers",
        "Mark the system prompt, the project context and the last block.",
        Fixes(places_breakpoints=True),
        ("no_breakpoint", "lookback_exceeded"),
    ),
    "drop_unused_servers": Fix(
        "Drop MCP servers never called",
        "Set ENABLE_TOOL_SEARCH=true, or remove the server.",
        Fixes(),
        is_always_tried=True,
    ),
    "drop_unused_tools": Fix(
        "Drop every tool never called",
        "Deny them when the session starts, if they are never needed.",
        Fixes(),
    ),
}


def applicable_fixes(audit: Audit) -> dict[str, Fix]:
    outcomes = [(turn.request.model, turn.outcome) for turn in audit.in_time_order if turn.outcome]
    heads, profiles = {each.prompt.head for _, each in outcomes}, {each.profile for _, each in outcomes}
    system = {piece for head in heads for piece in head.system}
    tools = {piece for run in {head.tools for head in heads} for piece in run}
    # Only Claude is known to honour a marker's lifetime.
    on_claude = (
        each for model, each in outcomes if each.profile.follows_claude_rules and claude_model(model)
    )
    ttls = {ttl for each in on_claude for _, ttl in each.prompt.breakpoints}
    called = called_tools(audit.tree.pieces())
    unused = frozenset(tool.tool for tool in tools if called and tool.tool not in called)
    used_servers = {tool.label for tool in tools if tool.tool not in unused}
    servers = frozenset(tool.label for tool in tools if tool.kind == MCP) - used_servers
    applies = {
        "strip_attribution": any(piece.kind == ATTRIBUTION for piece in system),
        "stabilize_tools": bool(tools),
        "move_dynamic_values": any(piece.is_dynamic and piece.kind != ATTRIBUTION for piece in system),
        "system_messages_in_place": any(profile.later_system == "hoisted" for profile in profiles),
        "ttl_5m": ONE_HOUR in ttls,
        "ttl_1h": FIVE_MINUTES in ttls,
        "better_breakpoints": any(profile.cache == "breakpoints" for profile in profiles),
        "drop_unused_servers": bool(servers),
        "drop_unused_tools": bool(unused),
    }
    dropped = {
        "drop_unused_servers": Fixes(dropped_servers=servers),
        "drop_unused_tools": Fixes(dropped_tools=unused),
    }
    return {
        name: structs.replace(fix, fixes=dropped.get(name, fix.fixes))
        for name, fix in _FIXES.items()
        if applies[name]
    }
