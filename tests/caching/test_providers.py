"""Which rules a request gets: they follow its model and its host, whatever its dialect."""

import pytest

from fixtures.traffic import prose
from prefix_audit.cache.profiles import Providers

OPENAI = "https://api.openai.com/v1/chat/completions"
GATEWAY = "https://llm.example.com/v1/chat/completions"
MARKER = {"cache_control": {"type": "ephemeral"}}


def chat(url, model, turns=1, time=0, topic="rules", marker=None, **fields):
    """A request with a system prompt of about 1,700 tokens."""
    system = [{"type": "text", "text": prose(topic, 120)} | (marker or {})]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"About {topic}?"}]
    for turn in range(1, turns):
        messages += [{"role": role, "content": prose(f"{role}{turn}", 2)} for role in ("assistant", "user")]
    body = {"model": model, "messages": messages} | fields
    return {"request": {"timestamp": 1_800_000_000 + time, "url": url, "body": body}}


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://shop.services.ai.azure.com/anthropic/v1/messages", "foundry"),
        ("https://shop.services.ai.azure.com/openai/v1/chat/completions", "openai"),
        ("https://shop.cognitiveservices.azure.com/openai/deployments/a/chat/completions", "openai"),
        ("https://chatgpt.com/backend-api/codex/responses", "openai"),
        ("https://aws-external-anthropic.us-west-2.api.aws/v1/messages", "anthropic-aws"),
        ("https://bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages", "bedrock-mantle"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/model/m/invoke", "bedrock"),
        ("https://openrouter.ai/api/v1/chat/completions", "openrouter"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "gemini"),
        ("https://open.bigmodel.cn/api/paas/v4/chat/completions", "glm"),
        ("https://api.kimi.com/coding/v1/messages", "kimi"),
        ("https://api.minimaxi.com/anthropic/v1/messages", "minimax"),
        ("https://dashscope-intl.aliyuncs.com/compatible-mode/v1/chat/completions", "qwen"),
        ("https://api.x.ai/v1/chat/completions", "xai"),
        ("http://gpu-box:11434/v1/chat/completions", "ollama"),
    ],
)
def test_a_host_names_its_provider(tool, url, provider):
    body = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi."}]}
    assert tool.records([{"request": {"url": url, "body": body}}])[0]["provider"] == provider


@pytest.mark.parametrize(
    ("provider", "model", "cache", "ttl", "minimum"),
    [
        ("openrouter", "anthropic/claude-haiku-4.5", "breakpoints", 300, 4096),
        ("openai-compatible", "claude-sonnet-4-5", "breakpoints", 300, 1024),
        ("anthropic-compatible", "glm-5", "prefix", None, 0),
        ("anthropic-compatible", "gpt-5", "prefix", 1800, 1024),
        ("anthropic-compatible", "gpt-oss-120b", "prefix", None, 0),
        ("vertex", "gemini-2.5-pro", "prefix", None, 4096),
        # An open model behind a gateway need not be at its maker's API.
        ("openai-compatible", "qwen3-coder", "prefix", None, 0),
        ("glm", "claude-sonnet-4-5", "prefix", None, 0),
    ],
)
def test_a_gateway_takes_the_rules_of_its_model(provider, model, cache, ttl, minimum):
    profile = Providers().get(provider, model)
    assert (profile.cache, profile.ttl_seconds, profile.minimum_tokens) == (cache, ttl, minimum)


@pytest.mark.parametrize(("pause", "reason"), [(1799, None), (1801, "ttl_expired")])
def test_an_automatic_cache_expires(tool, pause, reason):
    cache = tool.last([chat(OPENAI, "gpt-5.2"), chat(OPENAI, "gpt-5.2", 2, pause)])
    assert (cache["miss_reason"], cache["expected_read_tokens"] > 0) == (reason, not reason)


def test_a_longer_lived_prompt_does_not_hold_up_anothers_expiry(tool):
    brief = {"prompt_cache_retention": "in_memory"}
    capture = [
        chat(OPENAI, "gpt-5.2", topic="other"),
        chat(OPENAI, "gpt-5.2", 1, 10, **brief),
        chat(OPENAI, "gpt-5.2", 2, 400, **brief),
    ]
    assert tool.reasons(capture)[-1] == "ttl_expired"


@pytest.mark.parametrize(("marker", "reason"), [(MARKER, "ttl_expired"), (None, None)])
def test_qwen_keeps_a_marked_prefix_for_five_minutes(tool, marker, reason):
    capture = [chat(GATEWAY, "qwen3-max", turn, 400 * turn, marker=marker) for turn in (1, 2)]
    assert tool.reasons(capture, "--provider", "qwen")[-1] == reason


@pytest.mark.parametrize(
    ("field", "provider", "separates"),
    [
        ("cache_salt", "vllm", True),
        ("prompt_cache_key", "openai", True),
        ("prompt_cache_key", "vllm", False),
        ("user_id", "deepseek", True),
        ("user_id", "openai", False),
    ],
)
def test_a_key_separates_caches_where_the_backend_uses_it(tool, field, provider, separates):
    capture = [chat(GATEWAY, "m", turn, turn, **{field: key}) for turn, key in enumerate("aab", 1)]
    _, same, other = (each["cache"] for each in tool.records(capture, "--provider", provider))
    assert same["expected_read_tokens"] > 1500
    assert (other["expected_read_tokens"] == 0) == separates
    assert (other["first_change"] and other["first_change"]["path"]) == (field if separates else None)


@pytest.mark.parametrize(("provider", "is_shared"), [("vllm", False), ("openai", True)])
def test_each_local_host_has_a_cache_of_its_own(tool, provider, is_shared):
    capture = [
        chat(f"http://{host}/v1/chat/completions", "m", turn, turn) for turn, host in enumerate("aba", 1)
    ]
    reads = [each["cache"]["expected_read_tokens"] for each in tool.records(capture, "--provider", provider)]
    assert [read > 0 for read in reads] == [False, is_shared, True]


def test_a_changed_parameter_is_named_in_the_requests_own_dialect(tool):
    capture = [chat(OPENAI, "gpt-5.2", 9), chat(OPENAI, "gpt-5.2", 10, 5, reasoning_effort="high")]
    assert tool.last(capture)["first_change"]["path"] == "reasoning_effort"
