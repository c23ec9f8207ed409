"""Anchor local counts to the provider's totals.

Tools and context keep one size through a conversation, so what each turn adds goes to its messages.
"""

from msgspec import structs

from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Prompt, Scale
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.types import Fingerprint

# Beyond this, the provider counted something that the capture does not show.
_LARGEST_COUNTING_ERROR = 1.5
_LONGEST_UNCACHED_FRAME = 64


def anchor(
    prompt: Prompt, request: Fingerprint, earlier: Prompt | None, known_total: int | None, profile: Profile
) -> Scale:
    """`earlier` is the predecessor, if the same counter counted it."""
    settings, usage = request.settings, request.usage
    dialogue = prompt.tail.dialogue
    fixed = prompt.counted_total - dialogue
    preamble = settings.preamble_tokens if prompt.head.tools else 0
    scale = Scale(lead=preamble, trail=settings.frame_tokens)
    if earlier and earlier.scale.is_anchored:
        kept = min(dialogue, earlier.tail.dialogue)
        dialogue_scale = (kept * earlier.scale.dialogue + dialogue - kept) / dialogue if dialogue else 1.0
        scale = Scale(
            earlier.scale.fixed, dialogue_scale, earlier.scale.lead, settings.frame_tokens, is_anchored=True
        )
    total = usage.total if usage else known_total
    if not total:
        return scale

    room = total - scale.lead - scale.trail - fixed * scale.fixed
    ratio = (total - preamble - scale.trail) / max(1, fixed + dialogue)
    low, high = (0.3, float("inf")) if scale.is_anchored else (0.75, 1.35)
    if usage and usage.has_several_passes and room >= dialogue * scale.dialogue:
        pass
    elif dialogue and low <= room / dialogue <= high and not (request.omits_system and not scale.is_anchored):
        scale = structs.replace(scale, dialogue=room / dialogue, is_anchored=True)
    elif ratio > _LARGEST_COUNTING_ERROR or (request.omits_system and ratio > 1):
        scale = Scale(lead=total - scale.trail - fixed - dialogue, is_anchored=True)
    elif ratio > 0:
        scale = Scale(ratio, ratio, preamble, is_anchored=True)
    else:
        scale = Scale(total / max(1, fixed + dialogue), total / max(1, fixed + dialogue), is_anchored=True)
    sized = structs.replace(prompt, scale=scale)
    scale = structs.replace(scale, trail=total - sized.size(sized.end))
    return _with_stored_size(scale, sized, usage, profile) if usage and prompt.breakpoints else scale


def _with_stored_size(scale: Scale, prompt: Prompt, usage: Usage, profile: Profile) -> Scale:
    """A read plus a write is the size at the last marker, unless the write went unreported."""
    if usage.read is None or usage.write is None or usage.has_several_passes:
        return scale
    stored, counted = usage.read + usage.write, prompt.size(prompt.breakpoints[-1].node)
    may_omit_writes = profile.layer == "gateway" and not usage.write
    if not stored or (may_omit_writes and stored < 0.97 * counted - _LONGEST_UNCACHED_FRAME):
        return scale
    return structs.replace(scale, correction=stored - counted, is_stored_size_exact=True)
