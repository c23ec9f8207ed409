"""Run the stabilizer's steps for one target, and render the result in its dialect."""

import re
from functools import cache
from hashlib import sha256
from typing import get_args

from msgspec import Struct

from prefix_audit import dialects
from prefix_audit.cache.profiles import Profile, Providers, SystemMode
from prefix_audit.dialects.base import Style
from prefix_audit.errors import AuditError, BadRecordError
from prefix_audit.jsonio import Json, dig, sorted_json, without
from prefix_audit.models import claude_model
from prefix_audit.prefix.ir import THINKING_TYPES, Request, misplaced_system_messages, text_block
from prefix_audit.stabilizer import steps
from prefix_audit.stabilizer.markers import place_markers

_SYSTEM_MODES = {
    "anthropic": ("top_level_system",),
    "converse": ("top_level_system",),
    "chat": ("messages_system", "developer_message"),
    "responses": ("instructions", "developer_message", "messages_system"),
}
_CLAUDE_DIALECTS = ("anthropic", "converse")
_CLOUD_MODEL = re.compile(r"^(?:[a-z-]+\.)?anthropic\.|-v\d+(?::\d+)?$")
_KEY_CHARACTERS = 512
_CLOUD_FIELDS = ("anthropic_version", "anthropic_beta")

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
) -> Stabilized:
    """Stabilize one request body of any dialect for the provider `to`. `body` is left unchanged.

    Raises ValueError for a body that is not a request, and AuditError for a target that does not exist.
    """
    if not dialects.is_request_body(body):
        raise BadRecordError("not a request body")
    if attribution not in get_args(steps.AttributionPolicy):
        raise AuditError(f"unknown attribution policy {attribution}")
    request = dialects.detect(body, url).parse(body)
    request.model = model or request.model or dialects.url_model(url)
    profile = (providers or _built_in_providers()).get(to, request.model)
    dialect, style = _target(request, profile, dialect, system_mode)
    if dialect != request.dialect and (
        dig(body, "thread", "previous_message_id") or body.get("previous_response_id")
    ):
        raise BadRecordError("it continues a thread that the server holds, so it cannot be translated")
    before = _signed_prefix(request)
    warnings = _drop_untranslatable(request, dialect, style)

    if dialect in _CLAUDE_DIALECTS and request.dialect not in _CLAUDE_DIALECTS:
        steps.fit_for_claude(request)
    steps.lift_leading_system(request)
    taken = steps.take_attribution(request)
    steps.tidy_system(request)
    moved = steps.move_dynamic_lines(request)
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
    place_markers(request, profile, dialect)

    claude = claude_model(request.model)
    if (
        before
        and profile.follows_claude_rules
        and claude
        and claude.binds_thinking
        and before != _signed_prefix(request)
    ):
        warnings.append(BOUND_THINKING)
    if originals:
        warnings.append(
            "tool names were shortened for the target: map its replies' calls back to the originals"
        )
    rendered = _for_endpoint(dialects.DIALECTS[dialect].render(request, style), request, profile, dialect)
    return Stabilized(rendered, request.model, taken, moved, rewrites, reserved, originals, warnings)


def _target(
    request: Request, profile: Profile, dialect: str | None, mode: SystemMode | None
) -> tuple[str, Style]:
    if dialect and dialect not in profile.dialects:
        raise AuditError(
            f"{profile.name} has no dialect {dialect}", "choose from " + ", ".join(profile.dialects)
        )
    fitting = [
        each
        for each in ([dialect] if dialect else profile.dialects)
        if not mode or mode in _SYSTEM_MODES[each]
    ]
    if not fitting:
        raise AuditError(f"{dialect or profile.name} cannot take the system mode {mode}")
    dialect = request.dialect if request.dialect in fitting else fitting[0]
    modes = _SYSTEM_MODES[dialect]
    is_default = dialect != "responses" or profile.supports_cache_control
    chosen = mode or (profile.system_mode if is_default and profile.system_mode in modes else modes[0])
    return dialect, Style(
        chosen, profile.supports_system_content_blocks, takes_reasoning=not profile.uses_cache_key
    )


def _rewrite_roles(request: Request, profile: Profile, dialect: str, warnings: list[str]) -> int:
    is_unsafe = profile.rewrites_later_system or profile.later_system != "in_place" or dialect == "converse"
    accepted = ("user", "assistant") if is_unsafe else profile.allowed_message_roles
    for message in request.messages:
        has_settings = message.extra.keys() - {"output_config", "type", "name"} or any(
            each.type.startswith("tool_") for each in message.blocks
        )
        if message.role == "system" and "system" not in accepted and (has_settings or not message.blocks):
            warnings.append(
                "settings and tool changes on system messages no longer take effect on the target"
            )
            break
    return steps.rewrite_roles(
        request,
        accepted,
        misplaced_system_messages(request.messages) if profile.follows_claude_rules else set(),
    )


def _signed_prefix(request: Request) -> bytes:
    """What Anthropic checks signed thinking against; empty when there is none to check."""
    blocks = [block for message in request.messages for block in message.blocks]
    if not any(block.data.get("signature") for block in blocks):
        return b""
    roles = [message.role for message in request.messages]
    return sorted_json([roles, [block.data for block in (*request.tools, *request.system, *blocks)]])


def _drop_untranslatable(request: Request, dialect: str, style: Style) -> list[str]:
    if dialect == request.dialect:
        return []
    warnings = []
    portable = [tool for tool in request.tools if isinstance(tool.data.get("input_schema"), dict)]
    if len(portable) < len(request.tools):
        request.tools = portable
        warnings.append(
            "tools that the original provider runs itself have no form in this dialect and were left out"
        )
    keeps_thinking = dialect in _CLAUDE_DIALECTS or (dialect == "chat" and style.takes_reasoning)
    kept = ("thinking",) if keeps_thinking else ()
    types = {block.type for message in request.messages for block in message.blocks}
    if types.intersection(THINKING_TYPES).difference(kept) or any(
        "reasoning_content" in each.extra for each in request.messages
    ):
        warnings.append("earlier thinking that the target cannot take was left out")
    return warnings


def _for_endpoint(body: Json, request: Request, profile: Profile, dialect: str) -> Json:
    if not profile.supports_tool_choice or not request.tools:
        body = (
            without(body, "tool_choice", "parallel_tool_calls")
            if dialect != request.dialect or request.tools
            else body
        )
    if profile.cache_boundary_policy == "gateway_prefix_hash" and profile.uses_cache_key:
        # The key separates caches, so it must outlast changes of tools and of the prompt's later parts.
        opening = " ".join(" ".join(block.text for block in request.system).split())[:_KEY_CHARACTERS]
        key = body.get("prompt_cache_key") or sha256(opening.encode()).hexdigest()[:32]
        body = without(body, "prompt_cache_key") | {"prompt_cache_key": key}
    if dialect != "anthropic":
        return body
    if not profile.anthropic_version:
        is_from_cloud = "anthropic_version" in body
        return without(body, *_CLOUD_FIELDS) | (
            {"model": _CLOUD_MODEL.sub("", request.model)} if is_from_cloud else {}
        )
    # Bedrock streams by its URL; Vertex reads betas from a header.
    refused = "stream" if profile.anthropic_version.startswith("bedrock") else "anthropic_beta"
    return {"anthropic_version": profile.anthropic_version} | without(
        body, "model", "anthropic_version", refused
    )
