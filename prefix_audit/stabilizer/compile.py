"""Run the stabilizer's steps for one target, and render the result in its dialect."""

from collections.abc import Sequence
from functools import cache
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from prefix_audit import dialects
from prefix_audit.cache.profiles import Profile, Providers, SystemMode
from prefix_audit.dialects.base import Style
from prefix_audit.errors import AuditError, BadRecordError
from prefix_audit.jsonio import Json, dig, exact_json, without
from prefix_audit.models import claude_model
from prefix_audit.prefix.canonical import sorted_keys
from prefix_audit.prefix.dynamic import checked_patterns
from prefix_audit.prefix.ir import THINKING_TYPES, Message, Request, misplaced_system_messages, text_block
from prefix_audit.stabilizer import steps, targets
from prefix_audit.stabilizer.markers import place_markers

_CLAUDE_DIALECTS = ("anthropic", "converse")

BOUND_THINKING = (
    "signed thinking is bound to the prefix that it was made with, and this model refuses it under "
    "another: stabilize a conversation from its first request, never from the middle"
)


class Stabilized(Struct):
    body: Json
    # Bedrock's InvokeModel and Vertex take the model in the URL, so their bodies have none.
    model: str
    # The attribution blocks that were taken out of the prompt, for an audit log.
    attribution: list[str]
    moved_lines: int
    role_rewrite_count: int
    reserved_keyword_blocks: int
    # For each tool that had to be renamed, its original name.
    original_tool_names: dict[str, str]
    warnings: list[str]


@cache
def _built_in_providers() -> Providers:
    return Providers()


def stabilize(
    body: Json,
    to: str,
    *,
    dialect: str | None = None,
    attribution: steps.AttributionPolicy = "strip",
    system_mode: SystemMode | None = None,
    model: str | None = None,
    url: str = "",
    providers: Providers | None = None,
    dynamic_lines: Sequence[str] = (),
    for_gateway: bool = False,
) -> Stabilized:
    """Stabilize one request body of any dialect for the provider `to`. `body` is left unchanged.

    `dynamic_lines` are regular expressions for further lines of system text or tools that keep changing.
    `for_gateway` leaves the dialect, the markers and the other fields to a gateway that will fit them.
    Raises ValueError for a body that is not a request, and AuditError for a bad target or pattern.
    """
    patterns = checked_patterns(dynamic_lines)
    if not dialects.is_request_body(body):
        raise BadRecordError("not a request body")
    if attribution not in get_args(steps.AttributionPolicy):
        raise AuditError(f"unknown attribution policy {attribution}")
    request = dialects.detect(body, url).parse(body)
    request.model = model or request.model or dialects.url_model(url)
    profile = (providers or _built_in_providers()).get(to, request.model)
    if for_gateway:
        dialect, style = request.dialect, targets.gateway_style(profile, request.dialect)
    else:
        dialect = targets.choose_dialect(request, profile, dialect, system_mode)
        style = targets.choose_style(profile, dialect, system_mode)
    continues_thread = dig(body, "thread", "previous_message_id") or body.get("previous_response_id")
    continues_thread = continues_thread or request.extra.get("cachedContent")
    if continues_thread and dialect != request.dialect:
        raise BadRecordError("it continues a thread that the server holds, so it cannot be translated")
    claude = claude_model(request.model)
    is_bound = profile.follows_claude_rules and claude and claude.binds_thinking
    signed_prefix = _signed_prefix(request) if is_bound else b""
    warnings = _drop_untranslatable(request, dialect, style)

    if request.dialect == "gemini":
        steps.pair_calls(request)
    if dialect in _CLAUDE_DIALECTS and request.dialect not in _CLAUDE_DIALECTS:
        steps.fit_for_claude(request)
    steps.lift_leading_system(request)
    taken = steps.take_attribution(request)
    steps.tidy_system(request)
    moved = steps.move_dynamic_lines(request, patterns)
    reserved = steps.remove_reserved_keywords(request, profile)
    steps.tidy_system(request)
    if taken and profile.attribution == "first_block_stripped":
        # Anthropic strips the block itself, and is reported to throttle subscriptions that lack it.
        request.system, taken = [text_block(taken[0]), *request.system], taken[1:]
    elif taken and attribution == "normalize":
        request.system = [text_block(steps.ATTRIBUTION_PLACEHOLDER), *request.system]
    originals = steps.shorten_tool_names(request, profile.max_tool_name) if profile.max_tool_name else {}
    steps.stabilize_tools(request)
    steps.sort_call_inputs(request)
    rewrites = _rewrite_roles(request, profile, dialect, warnings)
    if not for_gateway:
        place_markers(request, profile, dialect)

    if signed_prefix and signed_prefix != _signed_prefix(request):
        warnings.append(BOUND_THINKING)
    if originals:
        warnings.append("tool names were shortened: map the calls in replies back to the originals")
    rendered = dialects.DIALECTS[dialect].render(request, style)
    if not for_gateway:
        rendered = targets.for_endpoint(rendered, request, profile, dialect)
    return Stabilized(rendered, request.model, taken, moved, rewrites, reserved, originals, warnings)


def _rewrite_roles(request: Request, profile: Profile, dialect: str, warnings: list[str]) -> int:
    is_unsafe = profile.rewrites_later_system or profile.later_system != "in_place" or dialect == "converse"
    accepted = ("user", "assistant") if is_unsafe else profile.allowed_message_roles
    if "system" not in accepted and any(map(_carries_settings, request.messages)):
        warnings.append("settings and tool changes on system messages no longer take effect on the target")
    misplaced = misplaced_system_messages(request.messages) if profile.follows_claude_rules else set()
    return steps.rewrite_roles(request, accepted, misplaced)


def _carries_settings(message: Message) -> bool:
    """Claude Code repeats the request's own effort beside text, so that alone is no loss."""
    changes_tools = any(block.type.startswith("tool_") for block in message.blocks)
    return message.role == "system" and (changes_tools or not message.blocks or "clear_at" in message.extra)


def _signed_prefix(request: Request) -> bytes:
    """What Anthropic checks signed thinking against; empty when there is none to check."""
    blocks = [block for message in request.messages for block in message.blocks]
    if not any(block.data.get("signature") for block in blocks):
        return b""
    roles = [message.role for message in request.messages]
    return exact_json(
        sorted_keys([roles, [each.data for each in (*request.tools, *request.system, *blocks)]])
    )


def _drop_untranslatable(request: Request, dialect: str, style: Style) -> list[str]:
    if dialect == request.dialect:
        return []
    warnings = []
    portable = [tool for tool in request.tools if isinstance(tool.data.get("input_schema"), dict)]
    if len(portable) < len(request.tools):
        warnings.append("server tools have no form in this dialect and were left out")
    if any(tool.data.get("defer_loading") for tool in portable):
        warnings.append("this dialect cannot defer tools, so every definition is in the prompt")
    request.tools = [
        replace(tool, data=without(tool.data, "defer_loading", "namespace")) for tool in portable
    ]
    keeps_thinking = dialect in _CLAUDE_DIALECTS or (dialect == "chat" and style.takes_reasoning)
    kept = ("thinking",) if keeps_thinking else ()
    types = {block.type for message in request.messages for block in message.blocks}
    if types.intersection(THINKING_TYPES).difference(kept) or any(
        "reasoning_content" in each.extra for each in request.messages
    ):
        warnings.append("earlier thinking that the target cannot take was left out")
    return warnings
