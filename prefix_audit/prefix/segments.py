"""The kinds of segment that a request's tokens are accounted to."""

from msgspec import Struct


class Kind(Struct, frozen=True):
    title: str
    # The spec's segment type.
    type: str
    stability: str
    # The miss reason when text of this kind changes.
    cause: str

    @property
    def bucket(self) -> str:
        return _BUCKET_OF_TYPE.get(self.type, self.type)

    @property
    def cacheable(self) -> bool:
        return self.stability != "dynamic"


BUILTIN = "system.builtin"
SYSTEM = "system.other"
TOOLS = "tools.core"
MCP = "mcp"
CLAUDE_MD = "project_context.claude_md"
MEMORY = "project_context.memory"
ENVIRONMENT = "project_context.environment"
GIT = "project_context.git_status"
DATE = "project_context.date"
SKILLS = "project_context.skills"
AGENTS = "project_context.agents"
HOOKS = "project_context.hooks"
DEFERRED = "tools.deferred"
REMINDERS = "task_state.reminders"
HISTORY = "task_state.earlier_turns"
LIVE = "live_window"
ATTRIBUTION = "metadata.attribution"
DYNAMIC = "metadata.dynamic"
OVERHEAD = "overhead"

_INJECTED = "injected_context_changed"
KINDS = {
    BUILTIN: Kind("built-in prompt", "system", "static", "system_changed"),
    SYSTEM: Kind("other system text", "system", "static", "system_changed"),
    TOOLS: Kind("tools", "tools", "static", "tool_changed"),
    DEFERRED: Kind("deferred tool names", "tools", "semi_static", _INJECTED),
    MCP: Kind("MCP server", "mcp", "static", _INJECTED),
    CLAUDE_MD: Kind("instruction file", "project_context", "semi_static", "project_context_changed"),
    MEMORY: Kind("memory", "project_context", "semi_static", "project_context_changed"),
    ENVIRONMENT: Kind("environment", "project_context", "semi_static", "environment_changed"),
    GIT: Kind("git status", "project_context", "semi_static", "environment_changed"),
    DATE: Kind("date", "project_context", "semi_static", "environment_changed"),
    SKILLS: Kind("skills", "project_context", "semi_static", _INJECTED),
    AGENTS: Kind("agent types", "project_context", "semi_static", _INJECTED),
    HOOKS: Kind("hook output", "project_context", "semi_static", _INJECTED),
    REMINDERS: Kind("reminders", "task_state", "semi_static", "history_changed"),
    HISTORY: Kind("earlier turns", "task_state", "semi_static", "history_changed"),
    LIVE: Kind("latest turn", "live_window", "dynamic", "history_changed"),
    ATTRIBUTION: Kind("attribution block", "metadata", "dynamic", "dynamic_attribution_block"),
    DYNAMIC: Kind("dynamic system lines", "metadata", "dynamic", "dynamic_system_value"),
    OVERHEAD: Kind("framing and unattributed", "metadata", "dynamic", "unknown"),
}

_BUCKET_OF_TYPE = {
    "system": "system_total",
    "project_context": "project_context_total",
    "metadata": "dynamic_uncacheable",
}
BUCKETS = {
    "system_total": "system",
    "tools": "tools",
    "mcp": "MCP",
    "project_context_total": "project context",
    "task_state": "earlier turns",
    "live_window": "latest turn",
    "dynamic_uncacheable": "dynamic",
    "overhead": "overhead",
}
# The buckets that do not depend on how long a conversation runs.
PREFIX_BUCKETS = ("system_total", "tools", "mcp", "project_context_total")
# Parts of a bucket that are also reported on their own.
SUB_BUCKETS = {BUILTIN: "claude_code_builtin", CLAUDE_MD: "claude_md"}


def bucket_of(kind: str) -> str:
    return OVERHEAD if kind == OVERHEAD else KINDS[kind].bucket


def segment_id(kind: str, label: str) -> str:
    return f"{kind}.{label}" if label else kind
