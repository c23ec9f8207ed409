"""The reasons that providers give for a miss, and the causes that each may mean."""

from msgspec import Struct

from prefix_audit.codes import CAUSES, NOISE


class StatedReason(Struct, frozen=True):
    # The causes that the provider may mean, the likeliest first.
    codes: tuple[str, ...]
    path: str


def _parameter(path: str) -> StatedReason:
    return StatedReason(("parameter_changed",), path)


_TOOLS = ("tool_changed", "tool_added", "tool_removed", "tool_order_changed", "key_order_changed")
_CONTEXT = ("project_context_changed", "environment_changed", "injected_context_changed")
_NOISE = tuple(code for code, cause in CAUSES.items() if cause.kind == NOISE)
_SYSTEM = ("system_changed", "system_message_hoisted", *_CONTEXT, *_NOISE)
_MESSAGES = ("history_changed", "compaction", "thinking_dropped", *_CONTEXT, *_NOISE)
# What Anthropic's and OpenAI's cache diagnostics answer. Any other answer says nothing of the cause.
STATED_REASONS = {
    "model_changed": StatedReason(("model_changed",), "model"),
    "tools_changed": StatedReason((*_TOOLS, *_NOISE), "tools"),
    "system_changed": StatedReason(_SYSTEM, "system"),
    "messages_changed": StatedReason(_MESSAGES, "messages"),
    "input_changed": StatedReason((*_MESSAGES, *_SYSTEM), "input"),
    "context_compacted": StatedReason(("compaction",), "input"),
    "prompt_cache_key_changed": _parameter("prompt_cache_key"),
    "text_format_changed": _parameter("text.format"),
    "reasoning_effort_changed": _parameter("reasoning.effort"),
    "verbosity_changed": _parameter("text.verbosity"),
    "service_tier_changed": _parameter("service_tier"),
}
