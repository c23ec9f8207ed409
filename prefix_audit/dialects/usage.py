"""Read each API's usage. Some totals include the cached tokens and some do not."""

from typing import Any

from msgspec import Struct, structs

from prefix_audit.jsonio import Json, as_object, dig


class Usage(Struct, frozen=True):
    """The provider's own figures. None is "not recorded", never zero."""

    total: int
    read: int | None
    write: int | None
    write_1h: int | None
    output: int | None
    # The provider's names for the cache fields.
    source: str | None
    # Server tools and compaction run the model more than once, so the figures describe no one prompt.
    has_several_passes: bool = False
    # Passes that are billed and yet left out of the figures above.
    also_billed: tuple["Usage", ...] = ()


_READ = (
    "cache_read_input_tokens",
    "cacheReadInputTokens",
    "prompt_cache_hit_tokens",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cached_tokens",
    "cachedContentTokenCount",
    "prompt_eval_cached_count",
    "timings.cache_n",
)
_WRITE = (
    "cache_creation_input_tokens",
    "cacheWriteInputTokens",
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "prompt_tokens_details.created_cache_tokens",
)
_OUTPUT = ("output_tokens", "completion_tokens", "outputTokens", "candidatesTokenCount", "eval_count")
_TOTAL_WITH_CACHE = ("prompt_tokens", "promptTokenCount", "prompt_eval_count")
_TOTAL_WITHOUT_CACHE = ("input_tokens", "inputTokens", "timings.prompt_n")
_LARGEST_COUNT = 10**10


def _count(value: Any) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 12:
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST_COUNT else None


def _first(usage: Json, fields: tuple[str, ...]) -> tuple[int | None, str | None]:
    for field in fields:
        outer, _, inner = field.partition(".")
        if (value := usage.get(outer)) and inner:
            value = dig(value, inner)
        if value is not None and (count := _count(value)) is not None:
            return count, field
    return None, None


def _hour_writes(usage: Json) -> int | None:
    details = usage.get("cacheDetails")
    if isinstance(details, list):
        return sum(_count(each.get("inputTokens")) or 0 for each in details if dig(each, "ttl") == "1h")
    return _count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens"))


def parse_usage(usage: Json) -> Usage | None:
    read, read_field = _first(usage, _READ)
    write, write_field = _first(usage, _WRITE)
    total, _ = _first(usage, _TOTAL_WITH_CACHE)
    if total is None:
        total, _ = _first(usage, _TOTAL_WITHOUT_CACHE)
        if total is not None and "input_tokens_details" not in usage:
            total += (read or 0) + (write or 0)
    elif read and read > total:
        # Azure's Grok leaves cached tokens out of prompt_tokens.
        total += read
    if not total:
        return None
    source = ", ".join(field for field in (read_field, write_field) if field) or None
    result = Usage(total, read, write, _hour_writes(usage), _first(usage, _OUTPUT)[0], source)
    passes = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    if len(passes) > 1 or any(as_object(usage.get("server_tool_use")).values()):
        others = (parse_usage(each) for each in passes if dig(each, "type") == "compaction")
        return structs.replace(result, has_several_passes=True, also_billed=tuple(filter(None, others)))
    return result
