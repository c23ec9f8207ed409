"""Which servers and skills a capture ever uses. Filters do not narrow this: one use anywhere counts."""

from prefix_audit.accounts.findings import called_tools
from prefix_audit.captures.evidence import ContentKind
from prefix_audit.pipeline import Audit
from prefix_audit.prefix.segments import MCP


def called_servers(audit: Audit) -> set[str]:
    requests, called = (
        [turn.request for turn in audit.traffic.turns],
        called_tools(audit.traffic.tree.pieces()),
    )
    tools = {tool for listed in {each.tools for each in requests} for tool in listed}
    servers = {tool.label for tool in tools if tool.kind == MCP and tool.tool in called}
    # A hidden tool name does not show its server, so a transcript proves no server unused.
    return servers | named_in_contents(audit, ContentKind.MCP_SERVER)


def named_in_contents(audit: Audit, kind: ContentKind) -> set[str]:
    turns = audit.traffic.turns
    return {each.name for turn in turns for each in turn.request.contents if each.kind is kind and each.name}
