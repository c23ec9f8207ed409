"""What differs between Claude models: vocabulary, cache minimum and accepted features."""

import re
from functools import cache

from msgspec import Struct

Version = tuple[int, int]

# (family, version): cache minimum, tool preamble for tool_choice auto and for a forced tool.
# The 5.6 models' figures are unpublished. They take the lowest minimum, which predicts no miss of its own.
_DOCUMENTED: dict[tuple[str, Version], tuple[int, int, int]] = {
    ("fable", (5, 0)): (512, 286, 406),
    ("fable", (5, 1)): (512, 286, 406),
    ("fable", (5, 2)): (512, 286, 406),
    ("opus", (3, 0)): (1024, 530, 281),
    ("opus", (4, 0)): (1024, 309, 309),
    ("opus", (4, 1)): (1024, 309, 309),
    ("opus", (4, 5)): (4096, 496, 588),
    ("opus", (4, 6)): (4096, 497, 589),
    ("opus", (4, 7)): (2048, 675, 804),
    ("opus", (4, 8)): (1024, 290, 410),
    ("opus", (5, 0)): (512, 286, 406),
    ("opus", (5, 5)): (512, 286, 406),
    ("opus", (5, 6)): (512, 286, 406),
    ("sonnet", (3, 5)): (1024, 309, 309),
    ("sonnet", (3, 7)): (1024, 309, 309),
    ("sonnet", (4, 0)): (1024, 309, 309),
    ("sonnet", (4, 5)): (1024, 496, 588),
    ("sonnet", (4, 6)): (1024, 497, 589),
    ("sonnet", (5, 0)): (1024, 354, 474),
    ("sonnet", (5, 5)): (512, 286, 406),
    ("sonnet", (5, 6)): (512, 286, 406),
    ("haiku", (3, 0)): (2048, 309, 309),
    ("haiku", (3, 5)): (2048, 309, 309),
    ("haiku", (4, 5)): (4096, 496, 588),
    ("haiku", (5, 5)): (512, 286, 406),
}
# Sonnet 5 was recorded serving system messages, though its documentation leaves it out.
_ACCEPTS_SYSTEM_ROLE_FROM = {"fable": (5, 0), "opus": (4, 8), "sonnet": (5, 0), "haiku": (5, 5)}
_KEEPS_THINKING_FROM = {"fable": (5, 0), "opus": (4, 5), "sonnet": (4, 6), "haiku": (5, 5)}
_BINDS_THINKING_FROM = {"fable": (5, 1), "opus": (5, 5), "sonnet": (5, 5), "haiku": (5, 5)}
_TAKES_EFFORT_MESSAGES_FROM = {"fable": (5, 1), "opus": (5, 0), "sonnet": (5, 5), "haiku": (5, 5)}
_MEDIUM_EFFORT_FROM = {"opus": (5, 5), "sonnet": (5, 6)}

_FAMILY = re.compile(r"opus|sonnet|haiku|fable|mythos")
_VERSION = re.compile(r"(?:claude|opus|sonnet|haiku|fable|mythos)[-_](\d)(?:[-._](\d))?(?!\d)")


class ClaudeModel(Struct, frozen=True):
    version: Version
    minimum_tokens: int
    tool_preamble: int
    forced_tool_preamble: int
    accepts_system_role: bool
    keeps_thinking: bool
    binds_thinking: bool
    # Whether a system message can change the effort, which keeps the cache.
    takes_effort_messages: bool
    default_effort: str
    # The documented model whose rules stand in for this one's.
    borrowed_from: str | None


@cache
def claude_model(name: str) -> ClaudeModel | None:
    """The rules for a model id in any provider's spelling; None when it is not Claude."""
    name = name.lower()
    named = _FAMILY.search(name)
    if "claude" not in name and not (named and named.start() == 0):
        return None
    family = named[0].replace("mythos", "fable") if named else "sonnet"
    known = [version for each, version in _DOCUMENTED if each == family]
    numbers = _VERSION.search(name)
    version = (int(numbers[1]), int(numbers[2] or 0)) if numbers else known[-1]
    nearest = max((each for each in known if each <= version), default=known[0])
    is_documented = bool(named and numbers) and nearest == version
    return ClaudeModel(
        version,
        *_DOCUMENTED[family, nearest],
        accepts_system_role=version >= _ACCEPTS_SYSTEM_ROLE_FROM[family],
        keeps_thinking=version >= _KEEPS_THINKING_FROM[family],
        binds_thinking=version >= _BINDS_THINKING_FROM[family],
        takes_effort_messages=version >= _TAKES_EFFORT_MESSAGES_FROM[family],
        default_effort="medium" if version >= _MEDIUM_EFFORT_FROM.get(family, (99, 0)) else "high",
        borrowed_from=None if is_documented else f"{family.title()} {nearest[0]}.{nearest[1]}",
    )


@cache
def model_identity(name: str) -> str:
    """The same for each host's spelling of one Claude model. Any other id is its own."""
    claude, family = claude_model(name), _FAMILY.search(name.lower())
    # Sonnet 3.5 was two models, which only their dates tell apart.
    if claude and family and _VERSION.search(name.lower()) and claude.version != (3, 5):
        return f"{family[0]} {claude.version}"
    return name
