"""Which servers and skills a capture ever uses. Filters do not narrow this: one use anywhere counts."""

from prefix_audit.captures.evidence import ContentKind
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import MCP


def _named(audit: Audit, kind: ContentKind) -> set[str]:
    turns = audit.traffic.turns
    return {each.name for turn in turns for each in turn.request.contents if each.kind is kind and each.name}


def unused_servers(audit: Audit) -> frozenset[str]:
    """A server counts where a request has its tools or a transcript names it. A heading alone may be none."""
    requests = [turn.request for turn in audit.traffic.turns]
    tools = {
        tool for listed in {each.tools.members for each in requests} for tool in listed if tool.kind == MCP
    }
    servers = {tool.label for tool in tools} | _named(audit, ContentKind.MCP_SERVER)
    if not servers:
        return frozenset()
    called = audit.traffic.called_tools | _named(audit, ContentKind.TOOL_CALL)
    used = {tool.label for tool in tools if tool.tool in called}
    # A capture with no call at all is too short to show what is needed.
    return frozenset(servers.difference(used, *(each.called_servers for each in requests)) if called else ())


def unused_skills(audit: Audit) -> frozenset[str]:
    return frozenset(_named(audit, ContentKind.SKILL_LISTING) - _named(audit, ContentKind.SKILL))
