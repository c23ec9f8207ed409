"""Leave a request with the cache markers that its target accepts, and no others."""

from prefix_audit.cache.profiles import Profile
from prefix_audit.dialects.openai_parts import OPENAI_MARKER
from prefix_audit.jsonio import present
from prefix_audit.prefix.ir import Request, can_carry_marker


def _takes_anthropic_markers(profile: Profile) -> bool:
    is_stated = profile.cache_boundary_policy == "anthropic_cache_control"
    return is_stated or profile.follows_claude_rules or bool(profile.marked_ttl_seconds)


def place_markers(request: Request, profile: Profile, dialect: str) -> None:
    head = [*request.tools, *request.system]
    blocks = [*head, *(block for message in request.messages for block in message.blocks)]
    wanted = [(index, block.marker) for index, block in enumerate(blocks) if block.marker]
    for block in blocks:
        block.marker = None
    whole_request, request.marker = request.marker, None
    # Claude needs markers whichever API a gateway reaches it through.
    is_relayed = profile.follows_model and profile.follows_claude_rules and dialect == "chat"
    if not (profile.supports_cache_control or is_relayed) or not blocks:
        return
    if whole_request and profile.follows_claude_rules and profile.allows_request_marker and not wanted:
        request.marker = whole_request
        return
    if whole_request:
        wanted.append((len(blocks) - 1, whole_request))
    if not wanted and not profile.marks_last_message:
        wanted = [(len(head) - 1, {"type": "ephemeral"}), (len(blocks) - 1, {"type": "ephemeral"})]

    markers = {}
    for index, marker in wanted:
        eligible = next((at for at in range(index, -1, -1) if can_carry_marker(blocks[at])), None)
        if eligible is not None:
            markers[eligible] = marker
    # The end of the head serves other conversations; the latest markers serve this one.
    end_of_head = max((index for index in markers if index < len(head)), default=None)
    by_value = sorted(
        markers, key=lambda index: (index == max(markers), index == end_of_head, index), reverse=True
    )
    needs_hour = False
    for index in sorted(by_value[: profile.max_breakpoints - profile.marks_last_message], reverse=True):
        marker = markers[index]
        if dialect in ("chat", "responses") and not _takes_anthropic_markers(profile):
            blocks[index].marker = OPENAI_MARKER
            continue
        if profile.anthropic_version or dialect != "anthropic" or marker == OPENAI_MARKER:
            marker = {"type": "ephemeral"} | present(ttl=marker.get("ttl"))
        needs_hour = needs_hour or marker.get("ttl") == "1h"
        blocks[index].marker = marker | {"ttl": "1h"} if needs_hour else marker
