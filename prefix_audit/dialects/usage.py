"""Read each API's usage: its token counts, and whatever else in a reply decides the bill."""

from functools import cache, lru_cache
from sys import intern
from typing import Any

from msgspec import Struct, structs

from prefix_audit.jsonio import Json, as_text, dig


class Usage(Struct, frozen=True, gc=False):
    """The provider's own figures. None is "not recorded", never zero."""

    total: int
    read: int | None
    write: int | None
    # The part of `write` that has the long lifetime: an hour at Anthropic, twelve at OpenAI.
    write_1h: int | None
    # Reasoning included.
    output: int | None
    # The provider's names for the cache fields.
    source: str | None
    # Server tools and compaction run the model more than once, so the figures describe no one prompt.
    has_several_passes: bool = False
    # Passes that are billed and yet left out of the figures above.
    also_billed: tuple["Usage", ...] = ()
    # The model that served. Private: reports show it through the Namer.
    model: str = ""
    speed: str = ""
    tier: str = ""
    region: str = ""
    web_searches: int = 0
    file_searches: int = 0
    # What the reply or the log says that the request cost.
    stated_usd: float | None = None
    # Where `total` sums several passes, the longest of them, which decides a long-context price.
    longest_pass: int | None = None
    # False for a refusal that the provider counts and does not charge for.
    is_billed: bool = True


# The names of each figure, the most trusted first. A dot is a level of nesting or part of a flat name.
_NAMES = {
    "total_with_cache": (
        "prompt_tokens",
        "promptTokenCount",
        "prompt_eval_count",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "input": ("input_tokens", "inputTokens", "input", "timings.prompt_n"),
    "read": (
        "cache_read_input_tokens",
        "cacheReadInputTokens",
        "prompt_cache_hit_tokens",
        "prompt_tokens_details.cached_tokens",
        "prompt_tokens_details.cached_read_tokens",
        "input_tokens_details.cached_tokens",
        "input_token_details.cache_read",
        "cached_tokens",
        "cached_input_tokens",
        "cache_read_tokens",
        "input_cached_tokens",
        "input_cache_read",
        "cachedContentTokenCount",
        "prompt_eval_cached_count",
        "timings.cache_n",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "write": (
        "cache_creation_input_tokens",
        "cacheWriteInputTokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_input_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "prompt_tokens_details.created_cache_tokens",
        "prompt_tokens_details.cached_write_tokens",
        "input_token_details.cache_creation",
        "cache_write_input_tokens",
        "cache_creation_tokens",
        "input_cache_creation",
        "input_cache_write_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "write_1h": (
        "cache_creation.ephemeral_1h_input_tokens",
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        "prompt_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_12h_input_tokens",
        "prompt_tokens_details.cached_write_token_details.cached_write_tokens_1h",
    ),
    "output": (
        "output_tokens",
        "completion_tokens",
        "outputTokens",
        "candidatesTokenCount",
        "eval_count",
        "output",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "reasoning_apart": ("thoughtsTokenCount", "output_reasoning_tokens", "output_reasoning"),
    "tool_prompts": ("toolUsePromptTokenCount",),
    "input_and_output": ("total_tokens",),
    "web_searches": ("server_tool_use.web_search_requests", "server_tool_use_details.web_search_requests"),
}
# Beside any of these, `input_tokens` includes the cached tokens: OpenAI's Responses, LangChain and Codex.
_INCLUSIVE_SHAPES = frozenset({"input_tokens_details", "input_token_details", "cached_input_tokens"})
# Anthropic charges for a refusal that comes before any output only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_XAI_TICKS_PER_USD = 1e10
_LARGEST_COUNT = 10**10


def parse_usage(usage: Json, reply: Json | None = None) -> Usage | None:
    """`reply` is the message or response that holds the usage, and names the model and the tier."""
    counts, source = _counts(usage)
    read, write = counts.get("read"), counts.get("write")
    total = counts.get("total_with_cache")
    if total is None:
        total = counts.get("input")
        if total is not None and _INCLUSIVE_SHAPES.isdisjoint(usage):
            total += (read or 0) + (write or 0)
    elif read and read > total:
        # Azure's Grok leaves cached tokens out of prompt_tokens.
        total += read
    if not total:
        return None
    reply = reply or {}
    output = _output(usage, counts, total)
    web_searches, file_searches = _searches(reply["output"]) if "output" in reply else (0, 0)
    server_tools = usage.get("server_tool_use")
    result = Usage(
        total,
        read,
        write,
        counts["write_1h"] if "write_1h" in counts else _long_writes(usage, reply, write),
        output,
        source,
        has_several_passes=bool(web_searches or file_searches)
        or (isinstance(server_tools, dict) and any(server_tools.values())),
        model=intern(as_text(reply.get("model") or reply.get("modelVersion"))),
        speed=intern(as_text(usage.get("speed"))),
        tier=intern(as_text(usage.get("service_tier")) or _tier(usage, reply)),
        region=intern(as_text(usage.get("inference_geo"))),
        web_searches=counts.get("web_searches", web_searches),
        file_searches=file_searches,
        stated_usd=_stated_usd(usage) if "cost" in usage or "cost_in_usd_ticks" in usage else None,
        is_billed=bool(output) or not _is_free_refusal(reply),
    )
    if tool_prompts := counts.get("tool_prompts"):
        # Gemini counts what its own tools return apart from the prompt.
        further = Usage(tool_prompts, None, None, None, None, None, model=result.model, tier=result.tier)
        return structs.replace(result, also_billed=(further,))
    passes = usage.get("iterations")
    return _with_passes(result, passes, reply) if isinstance(passes, list) and len(passes) > 1 else result


@lru_cache(maxsize=256)
def _names_among(keys: tuple[str, ...]) -> list[tuple[str, str, str, list[str]]]:
    """The rows of `_NAMES` that a usage with these keys can hold. A log repeats a few shapes."""
    return [
        (figure, name, path[0], path[1:])
        for figure, names in _NAMES.items()
        for name in names
        if (path := [name] if name in keys else name.split("."))[0] in keys
    ]


def _counts(usage: Json) -> tuple[dict[str, int], str | None]:
    """Each figure that is recorded, and the names under which the read and the write were found."""
    counts: dict[str, int] = {}
    names: dict[str, str] = {}
    for figure, name, key, inner_keys in _names_among(tuple(usage)):
        value = usage[key]
        for inner in inner_keys:
            value = value.get(inner) if isinstance(value, dict) else None
        if type(value) is not int or not 0 <= value < _LARGEST_COUNT:
            value = _count(value)
        if value is not None and figure not in counts:
            counts[figure], names[figure] = value, name
    return counts, _listed(names.get("read"), names.get("write"))


@cache
def _listed(*names: str | None) -> str | None:
    return ", ".join(filter(None, names)) or None


def _count(value: Any) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 12:
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST_COUNT else None


def _output(usage: Json, counts: dict[str, int], total: int) -> int | None:
    output = counts.get("output")
    if "reasoning_apart" in counts:
        return (output or 0) + counts["reasoning_apart"]
    if output is None or (surplus := counts.get("input_and_output", 0) - total - output) <= 0:
        return output
    # xAI and Gemini count reasoning in total_tokens and not in completion_tokens.
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    if reasoning := _count(dig(details, "reasoning_tokens")):
        return output + min(surplus, reasoning)
    # A surplus the size of the cache figures is a gateway's way of adding up, not reasoning.
    read, write = counts.get("read", 0), counts.get("write", 0)
    return output if surplus in (read, write, read + write) else output + surplus


def _objects(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _long_writes(usage: Json, reply: Json, write: int | None) -> int | None:
    if isinstance(details := usage.get("cacheDetails"), list):
        return sum(_count(each.get("inputTokens")) or 0 for each in details if dig(each, "ttl") == "1h")
    return write if dig(reply, "prompt_cache_options", "ttl") == "12h" else None


def _tier(usage: Json, reply: Json) -> str:
    """As OpenAI, Bedrock's Converse, the Gemini API and Vertex state it."""
    stated = reply.get("service_tier") or ("serviceTier" in reply and dig(reply, "serviceTier", "type"))
    stated = stated or usage.get("serviceTier") or usage.get("trafficType")
    return as_text(stated).lower().removeprefix("on_demand_") if stated else ""


def _searches(output: Any) -> tuple[int, int]:
    """OpenAI lists its web and file searches among the output. Opening a page is no search."""
    kinds = [item.get("type") for item in _objects(output) if dig(item, "action", "type") in (None, "search")]
    return kinds.count("web_search_call"), kinds.count("file_search_call")


def _stated_usd(usage: Json) -> float | None:
    cost = usage.get("cost")
    parts = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if usage.get("is_byok"):
        # With the user's own key, OpenRouter's `cost` is only its fee.
        parts.append(dig(usage, "cost_details", "upstream_inference_cost"))
    if cost is None and type(ticks := usage.get("cost_in_usd_ticks")) is int:
        parts.append(ticks / _XAI_TICKS_PER_USD)
    return float(sum(part for part in parts if isinstance(part, int | float) and 0 < part < 1e9)) or None


def _is_free_refusal(reply: Json) -> bool:
    details = reply.get("stop_details")
    return dig(details, "type") == "refusal" and dig(details, "category") not in _BILLED_REFUSALS


def _with_passes(usage: Usage, iterations: list[Any], reply: Json) -> Usage:
    """The top-level figures sum the passes of the model that answered. Any other pass is billed apart."""
    passes = [
        (each.get("type"), parsed) for each in _objects(iterations) if (parsed := parse_usage(each, each))
    ]
    fallback = next((each.model for kind, each in passes if kind == "fallback_message"), "")
    # A model that declined is paid if it wrote anything, or if the category of its refusal is billed.
    paid = {each.model for kind, each in passes if kind == "message" and each.output} | {
        as_text(dig(block, "from", "model"))
        for block in _objects(reply.get("content"))
        if dig(block, "trigger", "category") in _BILLED_REFUSALS
    }
    own, apart = [], []
    for kind, each in passes:
        has_declined = kind == "message" and fallback and each.model not in ("", fallback)
        if kind in ("message", "fallback_message") and not has_declined:
            own.append(each.total)
        elif not has_declined or each.model in paid:
            apart.append(each)
    model = fallback or usage.model
    # Fast mode is the answering model's alone; the tier and the region hold for the whole request.
    also_billed = tuple(
        structs.replace(
            each,
            model=each.model or model,
            speed=usage.speed if each.model in ("", model) else "standard",
            tier=usage.tier,
            region=usage.region,
        )
        for each in apart
    )
    return structs.replace(
        usage,
        has_several_passes=True,
        also_billed=also_billed,
        model=model,
        longest_pass=max(own) if len(own) > 1 else None,
    )
