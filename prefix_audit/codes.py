"""Every miss reason and finding: what it means and what to do. Reports and docs are made from this."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "info"]
# "conditional" is avoidable on one condition: that an unknown backend keeps the attribution block.
MissClass = Literal["avoidable", "conditional", "expected", "unexplained"]


class Cause(Struct, frozen=True):
    kind: str
    title: str
    meaning: str
    # For any client. {marker} stands for the request's own word for a cache marker.
    remedy: str
    # What to say instead where the client is Claude Code.
    in_claude_code: str = ""
    miss_class: MissClass = "avoidable"


class Check(Struct, frozen=True):
    # An error is a request that the target refuses.
    severity: Severity
    title: str
    meaning: str
    remedy: str
    in_claude_code: str = ""


NOISE = "Noise"

CAUSES = {
    "dynamic_attribution_block": Cause(
        NOISE,
        "The attribution block changed",
        "Claude Code opens its system prompt with a fingerprint that differs between conversations, and "
        "before 2.1.181 between requests. This backend reads it as prompt text.",
        "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for Claude Code, or strip the block in a gateway that does "
        "not end at Anthropic's own API.",
    ),
    "dynamic_system_value": Cause(
        NOISE,
        "A time, id or path in the system prompt changed",
        "The system text is the same but for a value that differs from run to run.",
        "Remove that line, or send it in the newest user message. `prefix-audit stabilize` moves times and "
        "ids, and any line that --dynamic-line names.",
        "Remove that line, or send it in the newest user message. Look in --append-system-prompt and in "
        "what your gateway adds.",
    ),
    "tool_order_changed": Cause(
        NOISE,
        "The same tools came in another order",
        "A cache matches bytes, so reordered tools are a different prefix.",
        "Sort the tools before sending them; `prefix-audit stabilize` does.",
        "Sort the tools before sending them; `prefix-audit stabilize` does. Claude Code 2.1.119 and later "
        "sorts MCP tools itself.",
    ),
    "key_order_changed": Cause(
        NOISE,
        "JSON keys came in another order",
        "A tool schema or a tool call is equal as JSON, but its key order reaches the prompt.",
        "Serialize with a fixed key order in the gateway or MCP server; `prefix-audit stabilize` does.",
    ),
    "whitespace_changed": Cause(
        NOISE,
        "Only whitespace changed",
        "Spaces or line endings differ in text that was sent before.",
        "Resend earlier text byte for byte; do not trim or reformat it on the way.",
    ),
    "line_order_changed": Cause(
        NOISE,
        "The same lines came in another order",
        "A list in a tool's description or in the system text is reshuffled between requests.",
        "Have the code that builds the list sort it.",
    ),
    "tool_added": Cause(
        "Tools",
        "A tool was added",
        "Tool definitions stand before the conversation, so a new one moves all that follows.",
        "Send every tool from the first request on, and refuse a call to one that is not allowed yet.",
        "Connect MCP servers before the session starts, and do not add or enable tools during it.",
    ),
    "tool_removed": Cause(
        "Tools",
        "A tool was removed or renamed",
        "An MCP server dropped, or a whole tool was denied.",
        "Keep sending every tool until the conversation ends, and refuse a call to one that is gone.",
        "Keep MCP servers connected, and use scoped deny rules instead of denying a whole tool.",
    ),
    "tool_changed": Cause(
        "Tools",
        "A tool's schema or description changed",
        "An MCP server or the client was updated, or a description holds live data.",
        "Keep definitions fixed for the length of a conversation, and live data out of their descriptions.",
        "Change MCP servers, plugins and agents between sessions, and keep live data out of descriptions.",
    ),
    "system_changed": Cause(
        "Context",
        "The system prompt changed",
        "Its wording differs, as it does after a client upgrade or a change of mode.",
        "Keep it fixed for the length of a conversation, and append new instructions as a message.",
        "Start and resume a session with the same output style and --append-system-prompt, and check what "
        "your gateway adds.",
    ),
    "project_context_changed": Cause(
        "Context",
        "CLAUDE.md, a rule or memory changed",
        "An instruction file differs from the copy that was cached.",
        "Keep the first copy in place, and append the new one as a message.",
        "Edit these files between sessions, or upgrade: Claude Code 2.1.358 appends the new copy on resume.",
    ),
    "environment_changed": Cause(
        "Context",
        "The date, git status or directory changed",
        "Claude Code describes its surroundings near the start of the prompt.",
        "Keep the first description in place, and append what changed as a message.",
        "Set CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS=1 or pass --exclude-dynamic-system-prompt-sections. "
        "Recent clients keep the first snapshot on resume.",
    ),
    "injected_context_changed": Cause(
        "Context",
        "Skills, hooks or reminders changed",
        "Context that the client adds was rewritten, moved or dropped.",
        "Keep times and ids out of it, and leave it where it was first sent.",
        "Keep times and ids out of hook output, change skills between sessions, and upgrade clients that "
        "move these blocks on resume.",
    ),
    "history_changed": Cause(
        "History",
        "An earlier message changed",
        "Something edited, moved or dropped part of the conversation that had been sent before.",
        "Only append. Leave reminders where they were first sent, and trim old tool results rarely.",
        "Upgrade Claude Code, since older versions rewrite earlier messages, and check that no gateway or "
        "plugin edits them.",
    ),
    "system_message_hoisted": Cause(
        "History",
        "A system message was moved to the front",
        "A gateway, the backend or its chat template gathers system messages at the start, so each new one "
        "rewrites the prefix.",
        "Leave each such message where it arose, as user content. `prefix-audit stabilize` does, if it runs "
        "before whatever gathers them.",
    ),
    "thinking_dropped": Cause(
        "History",
        "Earlier thinking was dropped",
        "Older models drop it at each new prompt, and clients drop it after a signature error.",
        "Resend thinking blocks unchanged, and use a model or `clear_thinking` setting that keeps them.",
        miss_class="expected",
    ),
    "compaction": Cause(
        "History",
        "The conversation was compacted",
        "A summary replaced the history, or the server cleared part of it.",
        "Summarize at a task break, while the cache is warm.",
        "Run /compact at a task break while the cache is warm, or /rewind to abandon work.",
        miss_class="expected",
    ),
    "model_changed": Cause(
        "Settings",
        "The model changed",
        "Each model has its own cache. opusplan, fallbacks and a skill's `model` switch it too.",
        "Keep one model for each conversation, and give side work to another conversation.",
        "Choose the model when the session starts, and give side work to a subagent.",
    ),
    "parameter_changed": Cause(
        "Settings",
        "A parameter in the cache key changed",
        "Thinking, effort, tool choice, output format, speed, the cache key or the TTL differs.",
        "Give {parameter} the same value throughout a conversation.",
        "Set /effort, /fast, MAX_THINKING_TOKENS and the cache TTL when the session starts.",
    ),
    "route_changed": Cause(
        "Routing",
        "The conversation moved to another route",
        "Another deployment, account, upstream provider or host served it, and that one has its own cache.",
        "Keep each session on one route, by the load balancer's session affinity.",
    ),
    "never_cached": Cause(
        "Routing",
        "Caching was asked for and never happened",
        "The usage shows no write and no read on any request, so a gateway drops the markers or the counts.",
        "Have the gateway forward `{marker}` and the usage's cache counts, then check the provider's bill.",
    ),
    "cold_start": Cause(
        "Cache mechanics",
        "A new conversation started",
        "No earlier request in the capture had this prompt, so it had to be written.",
        "None is needed.",
        miss_class="expected",
    ),
    "ttl_expired": Cause(
        "Cache mechanics",
        "The cache expired during a pause",
        "More time passed since the prefix was last used than the backend keeps it.",
        "On Claude, give each `{marker}` marker a `ttl` of 1h; `prefix-audit simulate` shows whether that "
        "pays.",
        "A 1-hour cache costs more to write; `prefix-audit simulate` shows whether it pays, and its setting.",
        miss_class="expected",
    ),
    "no_breakpoint": Cause(
        "Cache mechanics",
        "No cache marker covers the conversation",
        "This backend stores and reads only at cache markers.",
        "Put a `{marker}` marker after the system prompt and after the newest message, and have the gateway"
        " forward them.",
        "Unset DISABLE_PROMPT_CACHING, and have any gateway pass its markers on as `{marker}`.",
    ),
    "below_minimum": Cause(
        "Cache mechanics",
        "The prefix is too short to cache",
        "Prefixes under the model's minimum are silently not stored.",
        "None is needed: so short a prompt costs little.",
        miss_class="expected",
    ),
    "lookback_exceeded": Cause(
        "Cache mechanics",
        "The last write is too far behind the marker",
        "A read looks back 20 positions from each marker, and this turn added more.",
        "Add a `{marker}` marker at the end of the previous turn.",
        "Claude Code places its own markers: upgrade it, or have it make fewer tool calls in one turn.",
    ),
    "concurrent_write": Cause(
        "Cache mechanics",
        "The prefix was still being written",
        "An entry can be read only once its writer's response has begun.",
        "Let one request start to answer before sending others that share its prefix.",
        miss_class="expected",
    ),
    "evicted": Cause(
        "Cache mechanics",
        "Other requests pushed the prefix out",
        "The engine's KV cache or slots were taken by other prompts.",
        "Give the engine more KV memory, or pin each conversation to a slot or replica.",
        miss_class="expected",
    ),
    "no_checkpoint": Cause(
        "Cache mechanics",
        "The engine had no checkpoint to resume from",
        "The prefix was intact, but a hybrid or sliding-window model resumes only where the engine saved its "
        "state, and it had saved none there.",
        "Only append to a conversation, and send earlier replies back unchanged, so that each request "
        "continues from a checkpoint.",
        miss_class="expected",
    ),
    "context_truncated": Cause(
        "Cache mechanics",
        "The engine dropped old messages",
        "The conversation outgrew the engine's context, so it silently left the oldest messages out. The "
        "model no longer sees them, and each new cut breaks the cache.",
        "Raise the context length: OLLAMA_CONTEXT_LENGTH on the server, or `options.num_ctx`. If you already "
        "have, set `context_tokens` for the provider in the configuration.",
    ),
    "provider_side": Cause(
        "Not the request",
        "The provider missed an intact prefix",
        "The prefix was unchanged and in time, yet the recorded read fell.",
        "Check that any gateway forwards bodies untouched and keeps a session on one account and region. "
        "Otherwise report the request ids to the provider.",
        miss_class="unexplained",
    ),
    "unknown": Cause(
        "No evidence",
        "The capture does not show why",
        "The read fell, and the capture lacks the request bodies or times that would tell.",
        "Capture whole requests, with their times.",
        "Capture full requests with OTEL_LOG_RAW_API_BODIES=file:DIR.",
        miss_class="unexplained",
    ),
}

FINDINGS = {
    "illegal_role": Check(
        "error",
        "A message has a role that the target refuses",
        "Only some models and endpoints take `system` inside `messages`, and never as the first message.",
        "Rewrite it as user content in place; `prefix-audit stabilize` does.",
    ),
    "reserved_keyword": Check(
        "error",
        "System text holds a keyword that the target reserves",
        "Bedrock was reported to refuse the attribution block in early 2026.",
        "Remove the keyword, for this target only.",
        "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0, or strip the block for this target only.",
    ),
    "too_many_breakpoints": Check(
        "error",
        "There are more cache markers than the target allows",
        "The limit is four, a top-level `cache_control` included.",
        "Mark the system prompt and the latest turns only.",
        "Claude Code places its own markers, so stop the gateway from adding more.",
    ),
    "ttl_order": Check(
        "error",
        "A 1-hour marker follows a 5-minute one",
        "Longer lifetimes must come first.",
        "Give the earlier markers the longer TTL.",
    ),
    "breakpoint_not_allowed": Check(
        "error",
        "A cache marker is where the target allows none",
        "Thinking, empty text and deferred tools cannot carry one, and Bedrock refuses one at the top level.",
        "Move it to the nearest ordinary block.",
    ),
    "invalid_tool_name": Check(
        "error",
        "A tool name is too long or has a character that the target refuses",
        "OpenAI's APIs allow 64 of A-Z, a-z, 0-9, _ and -; Anthropic's allow 128.",
        "Shorten the MCP server's name or the tool's.",
    ),
    "invalid_unicode": Check(
        "error",
        "The request holds half a surrogate pair",
        "A JavaScript client cut a string inside an emoji, and APIs refuse the result as invalid JSON.",
        "Cut strings at code points. `prefix-audit stabilize` writes U+FFFD in its place.",
    ),
    "system_too_large": Check(
        "error",
        "The system prompt is over the target's limit",
        "It has more tokens than the profile's `max_system_tokens`.",
        "Shorten it, or load parts of it on demand.",
    ),
    "attribution_block_displaced": Check(
        "warning",
        "The attribution block is not a first block of its own",
        "Anthropic strips it only there. Elsewhere it breaks the cache, and text merged into it is dropped.",
        "Forward `system` as an array, and add your own text after the first block.",
    ),
    "dynamic_before_breakpoint": Check(
        "warning",
        "A dynamic value stands inside the cached prefix",
        "Whenever this timestamp, id or temporary path changes, all that follows it is written again.",
        "Remove the line, or send it in the newest user message.",
    ),
    "random_id": Check(
        "info",
        "System text holds what may be a random id",
        "It is never removed, since it may be a constant such as a commit hash.",
        "If it differs between runs, move it out of the system prompt.",
    ),
    "uncached_tail": Check(
        "warning",
        "Much of the conversation lies after the last marker",
        "Those earlier turns are billed in full on every request.",
        "Put a `{marker}` marker at the end of the newest message.",
    ),
    "unused_tools": Check(
        "info",
        "MCP tools are sent and never called",
        "No request in the capture calls them, and every request pays for them.",
        "Leave the server out; `prefix-audit simulate` prices it.",
        "Remove the server, or turn it off with /mcp; `prefix-audit simulate` prices it.",
    ),
    "shared_prefix_unmarked": Check(
        "info",
        "Conversations share a long opening that has no marker at its end",
        "Each of them writes it again, because the next marker comes after its own prompt.",
        "Put a `{marker}` marker at the end of the shared opening.",
        "Claude Code places its own markers; only a gateway can move one to the end of the shared opening.",
    ),
    "shared_cache_key": Check(
        "info",
        "Several sessions share one prompt_cache_key",
        "The key also routes requests, and a busy one spills over to machines with a cold cache.",
        "Derive the key from the session id.",
    ),
    "messages_before_prefix": Check(
        "info",
        "The body has messages before system and tools",
        "One report ties intermittent misses on Vertex to this order. It is shown beside such a miss only.",
        "Serialize `messages` last; `prefix-audit stabilize` does.",
    ),
    "marker_on_system_message": Check(
        "info",
        "The last write was at a system message",
        "Some client versions and models are reported not to read such an entry. It is shown beside such "
        "a miss only.",
        "Put the marker on the user message before it.",
    ),
}

CODES = CAUSES | FINDINGS


def miss_class(code: str, *, within_conversation: bool) -> MissClass:
    """Between conversations, only noise could have been the same."""
    cause = CAUSES[code]
    is_unavoidable = not within_conversation and cause.kind != NOISE and code != "never_cached"
    return "expected" if cause.miss_class == "avoidable" and is_unavoidable else cause.miss_class


def standing(code: str) -> str:
    """How `check` treats a code."""
    if code in FINDINGS:
        return f"Severity: {FINDINGS[code].severity}."
    within, between = (miss_class(code, within_conversation=each) for each in (True, False))
    return f"It is {within}{' within a conversation' * (within != between)}."


def remedy(
    code: str, *, is_claude_code: bool = False, marker: str = "cache_control", parameter: str = ""
) -> str:
    entry = CODES[code]
    text = entry.in_claude_code if is_claude_code and entry.in_claude_code else entry.remedy
    return text.format(marker=marker, parameter=f"`{parameter}`" if parameter else "that parameter")


def remedies(code: str) -> str:
    """For a reader whose client is not known."""
    general, own = remedy(code), remedy(code, is_claude_code=True)
    return general if own == general else f"{general} In Claude Code: {own}"
