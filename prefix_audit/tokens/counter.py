"""Count a request's parts the way its model is shown them, framing included."""

import json
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib.util import find_spec

from msgspec import Struct, structs

from prefix_audit.jsonio import Json, as_object, as_text, dig
from prefix_audit.models import ClaudeModel, claude_model
from prefix_audit.prefix.ir import UNSEEN_TYPE, result_parts
from prefix_audit.tokens import estimate, media
from prefix_audit.tokens.encoded import EncodedTextCounter
from prefix_audit.tokens.hub import OpenTokenizer

ESTIMATE = "estimate"
# None picks the best counter for each model.
TokenizerChoice = OpenTokenizer | str | None

_BLOBS = ("encrypted_content", "encrypted_index", "signature")


class Framing(Struct, frozen=True, kw_only=True):
    """The tokens around each part of a request."""

    request: int
    message: int
    call: int = 0
    call_input: int = 0
    parallel_calls: int = 0
    failed_result: int = 8
    thinking_block: int = 15
    thinking_enabled: int = 0
    # Added to the hidden prompt that comes with tools, on 4.5 alone.
    thinking_with_tools: int = 150
    output_schema: int = 0


# Claude's framing is undocumented, so it is fitted to Anthropic's recorded totals.
# To refit: python -m tests.measure.refit framing CAPTURE...
_CLAUDE = Framing(
    request=4, message=3, call=31, call_input=6, parallel_calls=30, thinking_enabled=29, output_schema=108
)
FRAMINGS = {
    None: Framing(request=3, message=5),
    (4, 5): _CLAUDE,
    (4, 6): _CLAUDE,
    (4, 7): structs.replace(_CLAUDE, request=8),
    (4, 8): structs.replace(_CLAUDE, message=2, call=17, call_input=0),
}


class Counter(Struct, frozen=True, eq=False):
    name: str
    text: Callable[[str], int]
    # Enough to share out tokens whose sum the provider has reported, and far faster.
    rough: Callable[[str], int]
    # Claude's version, which decides the framing; None for other models.
    version: tuple[int, int] | None

    @property
    def framing(self) -> Framing:
        return FRAMINGS[self.version]

    @property
    def message_frame(self) -> int:
        return self.framing.message

    @property
    def parallel_calls_frame(self) -> int:
        return self.framing.parallel_calls

    def request_frame(self, settings: Json) -> int:
        """The first message's frame is counted with that message."""
        tokens = self.framing.request
        if dig(settings, "thinking", "type") == "enabled":
            tokens += self.framing.thinking_enabled
        if "schema" in settings:
            tokens += self.text(json.dumps(settings["schema"])) + self.framing.output_schema
        return tokens

    def tool(self, tool: Json) -> int:
        shown = {
            "description": tool.get("description", ""),
            "name": tool.get("name"),
            "parameters": tool.get("input_schema"),
        }
        is_escaped = bool(self.version and self.version <= (4, 5))
        text = json.dumps(shown, sort_keys=True, ensure_ascii=is_escaped)
        return 1 + self.text(f"<function>{text}</function>")

    def block(self, data: Json, count: Callable[[str], int]) -> int:
        kind = data.get("type")
        if kind == "text":
            return count(as_text(data.get("text")))
        if kind == "tool_result":
            tokens = sum([self.block(part, count) for part in result_parts(data)])
            return tokens + self.framing.failed_result if data.get("is_error") else tokens
        if kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            return self._call(data, count)
        if kind == "thinking":
            return count(as_text(data.get("thinking"))) + self.framing.thinking_block
        if kind == "image":
            return media.image_tokens(data, is_high_resolution=bool(self.version and self.version >= (4, 7)))
        if kind == "document" and dig(data, "source", "type") not in ("text", "content"):
            return media.pdf_tokens(data)
        return 0 if kind in ("tool_reference", UNSEEN_TYPE) else count(_readable(data))

    def _call(self, data: Json, count: Callable[[str], int]) -> int:
        inputs = as_object(data.get("input"))
        lines = [
            f'<parameter name="{key}">{value if isinstance(value, str) else json.dumps(value)}</parameter>\n'
            for key, value in inputs.items()
        ]
        return (
            count(f'<invoke name="{data.get("name")}">\n{"".join(lines)}</invoke>')
            + self.framing.call
            + self.framing.call_input * len(inputs)
        )


def _readable(value: object) -> str:
    """The strings of a block of unknown type, less the encoded ones."""
    if isinstance(value, dict):
        is_encoded = value.get("type") in ("base64", "redacted_thinking") or "format" in value
        skipped = (*_BLOBS, "type", "bytes", *(("data",) if is_encoded else ()))
        return "\n".join(_readable(item) for key, item in value.items() if key not in skipped)
    return (
        "\n".join(map(_readable, value)) if isinstance(value, list) else "" if value is None else str(value)
    )


def tool_preamble(model: ClaudeModel | None, settings: Json) -> int:
    """The hidden prompt that comes with tools."""
    if not model:
        return 0
    is_forced = dig(settings, "tool_choice", "type") in ("any", "tool")
    thinks_between_calls = model.version == (4, 5) and dig(settings, "thinking", "type") == "enabled"
    tokens = model.forced_tool_preamble if is_forced else model.tool_preamble
    return tokens + FRAMINGS[4, 5].thinking_with_tools * thinks_between_calls


@cache
def _vocabulary(version: str) -> EncodedTextCounter:
    return EncodedTextCounter(version)


@cache
def _counter(version: tuple[int, int] | None, choice: TokenizerChoice) -> Counter:
    is_new = bool(version and version >= (4, 7))
    weights = (
        estimate.WEIGHTS_FROM_4_7
        if is_new
        else estimate.WEIGHTS_TO_4_6
        if version
        else estimate.WEIGHTS_OTHER
    )
    rough = partial(estimate.estimate_tokens, weights=weights)
    if isinstance(choice, OpenTokenizer):
        tokenizer = choice
        return Counter(tokenizer.name, lambda text: len(tokenizer.encode(text)), rough, None)
    if version and choice != ESTIMATE and find_spec("ctok"):
        vocabulary = "4.8" if version >= (4, 8) else "4.7" if is_new else "3.0"
        return Counter("ctok", lambda text: _vocabulary(vocabulary).count(text), rough, version)
    return Counter(ESTIMATE, rough, rough, version)


@lru_cache(maxsize=256)
def counter_for(model: str, choice: TokenizerChoice) -> Counter:
    claude = claude_model(model)
    # Versions that count alike share a counter, and so share their counts.
    return _counter(min(max(claude.version, (4, 5)), (4, 8)) if claude else None, choice)
