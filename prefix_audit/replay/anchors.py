"""Anchor local counts to the provider's totals.

Tools and context keep one size through a conversation, so what each turn adds goes to its messages.
"""

from msgspec import structs

from prefix_audit import tolerances
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.prompt import Prompt, Scale
from prefix_audit.dialects.usage import Usage
from prefix_audit.fingerprints.types import Fingerprint

# What the messages' share of a total may be, as a multiple of their count, before the rest is rescaled too:
# in a conversation's first request, and once an earlier one has fixed the size of the rest.
_FIRST_DIALOGUE_SCALES, _LATER_DIALOGUE_SCALES = (0.75, 1.35), (0.3, float("inf"))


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
    is_tokenizer_known = profile.follows_claude_rules or known_total is not None
    largest_ratio = (
        tolerances.LARGEST_COUNTING_ERROR if is_tokenizer_known else tolerances.LARGEST_VOCABULARY_GAP
    )
    low, high = _LATER_DIALOGUE_SCALES if scale.is_anchored else _FIRST_DIALOGUE_SCALES
    if usage and usage.has_several_passes and room >= dialogue * scale.dialogue:
        pass
    elif dialogue and low <= room / dialogue <= high and not (request.omits_system and not scale.is_anchored):
        scale = structs.replace(scale, dialogue=room / dialogue, is_anchored=True)
    elif ratio > largest_ratio or (request.omits_system and ratio > 1):
        scale = Scale(lead=total - scale.trail - fixed - dialogue, is_anchored=True)
    elif ratio > 0:
        scale = Scale(ratio, ratio, preamble, is_anchored=True)
    else:
        scale = Scale(total / max(1, fixed + dialogue), total / max(1, fixed + dialogue), is_anchored=True)
    sized = structs.replace(prompt, scale=scale)
    scale = structs.replace(scale, trail=total - sized.size(sized.end))
    return _with_stored_size(scale, sized, usage, profile) if usage and prompt.breakpoints else scale


def usage_scale(prompt: Prompt, usage: Usage, profile: Profile) -> Scale:
    """For a path whose sizes come from the usage itself."""
    scale = Scale(trail=usage.total - prompt.counted_total, is_anchored=True)
    return _with_stored_size(scale, prompt, usage, profile) if prompt.breakpoints else scale


def scale_like(prompt: Prompt, real: Prompt) -> Scale:
    """A request that a fix changed keeps the scale that usage gave the real one."""
    is_same = (
        real.breakpoints and prompt.breakpoints and real.breakpoints[-1].node is prompt.breakpoints[-1].node
    )
    return real.scale if is_same else structs.replace(real.scale, correction=0, is_stored_size_exact=False)


def _with_stored_size(scale: Scale, prompt: Prompt, usage: Usage, profile: Profile) -> Scale:
    """A read plus a write is the size at the last marker, unless the write went unreported."""
    if usage.read is None or usage.write is None or usage.has_several_passes:
        return scale
    stored, counted = usage.read + usage.write, prompt.size(prompt.breakpoints[-1].node)
    may_omit_writes = profile.layer == "gateway" and not usage.write
    if not stored or (may_omit_writes and stored < counted - tolerances.UNREPORTED_WRITE.of(counted)):
        return scale
    return structs.replace(scale, correction=stored - counted, is_stored_size_exact=True)
