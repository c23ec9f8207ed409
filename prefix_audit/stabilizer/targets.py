"""What a target takes: its dialect, its way with system text, and the fields around the prompt."""

import re
from hashlib import sha256

from prefix_audit.cache.profiles import Profile, SystemMode
from prefix_audit.dialects.base import Style
from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json, without
from prefix_audit.prefix.ir import Request

_SYSTEM_MODES = {
    "anthropic": ("top_level_system",),
    "converse": ("top_level_system",),
    "chat": ("messages_system", "developer_message"),
    "responses": ("instructions", "developer_message", "messages_system"),
}
_CLOUD_MODEL = re.compile(r"^(?:[a-z-]+\.)?anthropic\.|-v\d+(?::\d+)?$")
_KEY_CHARACTERS = 512


def choose_dialect(request: Request, profile: Profile, wanted: str | None, mode: SystemMode | None) -> str:
    if wanted and wanted not in profile.dialects:
        choices = ", ".join(profile.dialects)
        raise AuditError(f"{profile.name} has no dialect {wanted}", f"choose from {choices}")
    candidates = [wanted] if wanted else profile.dialects
    fitting = [each for each in candidates if not mode or mode in _SYSTEM_MODES[each]]
    if not fitting:
        raise AuditError(f"{wanted or profile.name} cannot take the system mode {mode}")
    return request.dialect if request.dialect in fitting else fitting[0]


def choose_style(profile: Profile, dialect: str, mode: SystemMode | None) -> Style:
    modes = _SYSTEM_MODES[dialect]
    # `instructions` is the plainest form, but it cannot carry a marker.
    prefers_instructions = dialect == "responses" and not profile.supports_cache_control
    usual = profile.system_mode if profile.system_mode in modes and not prefers_instructions else modes[0]
    return Style(
        mode or usual, profile.supports_system_content_blocks, takes_reasoning=not profile.uses_cache_key
    )


def gateway_style(profile: Profile, dialect: str) -> Style:
    """The spelling that a gateway can translate for any backend without losing a marker."""
    takes_blocks = dialect == "anthropic" or profile.supports_system_content_blocks
    mode = "instructions" if dialect == "responses" and not profile.supports_cache_control else ""
    return Style(mode or ("developer_message" if dialect == "responses" else "messages_system"), takes_blocks)


def _cache_key(request: Request) -> str:
    """The key separates caches, so it must outlast changes of tools and of the prompt's later parts."""
    words = " ".join(block.text for block in request.system).split()
    return sha256(" ".join(words)[:_KEY_CHARACTERS].encode()).hexdigest()[:32]


def for_endpoint(body: Json, request: Request, profile: Profile, dialect: str) -> Json:
    lost_its_tools = dialect != request.dialect and not request.tools
    if lost_its_tools or not profile.supports_tool_choice:
        body = without(body, "tool_choice", "parallel_tool_calls")
    if profile.uses_cache_key and profile.cache_boundary_policy == "gateway_prefix_hash":
        key = body.get("prompt_cache_key") or _cache_key(request)
        body = without(body, "prompt_cache_key") | {"prompt_cache_key": key}
    if dialect != "anthropic":
        return body
    if version := profile.anthropic_version:
        # Bedrock streams by its URL; Vertex reads betas from a header.
        refused = "stream" if version.startswith("bedrock") else "anthropic_beta"
        return {"anthropic_version": version} | without(body, "model", "anthropic_version", refused)
    if "anthropic_version" in body:
        body = body | {"model": _CLOUD_MODEL.sub("", request.model)}
    return without(body, "anthropic_version", "anthropic_beta")
