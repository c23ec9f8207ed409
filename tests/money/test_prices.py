"""Each expected cost is worked out by hand from the provider's prices, in dollars a million tokens."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from prefix_audit.catalogue import data
from prefix_audit.privacy.names import Namer
from tests.support import PROJECT

ANTHROPIC = "https://api.anthropic.com/v1/messages"
OPENAI = "https://api.openai.com/v1/responses"
OPENROUTER = "https://openrouter.ai/api/v1/messages"
GATEWAY = "https://gateway.example/v1/messages"
OPUS, SONNET, HAIKU = "claude-opus-5-5", "claude-sonnet-4-5-20250929", "claude-haiku-5-5"
# Opus 5.5 lists 4 for input, 0.2 for reads, 5 and 8 for writes, and 20 for output.
OPUS_USD = 0.04 + 0.004 + 0.15 + 0.02
# Sonnet 4.5 lists 3, 0.3, 3.75 and 15.
SONNET_USD = 0.03 + 0.006 + 0.1125 + 0.015


def usage(fresh=10_000, read=20_000, write=30_000, output=1000, **more):
    return {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": write,
        "output_tokens": output,
    } | more


def openai_usage(total=100_000, **details):
    return {
        "input_tokens": total,
        "input_tokens_details": {"cached_tokens": 0} | details,
        "output_tokens": 1000,
    }


def exchange(model=OPUS, counts=None, *, url=ANTHROPIC, at="2027-01-04T12:00:00Z", body=None, **reply):
    messages = [{"role": "user", "content": "Which pots suit a fern?"}]
    asked = {"input": messages} if url.endswith("responses") else {"messages": messages, "max_tokens": 99}
    return {
        "timestamp": at,
        "request": {"url": url, "body": {"model": model} | asked | (body or {})},
        "response": {
            "status": 200,
            "body": {"model": reply.pop("served", model), "usage": counts or usage()} | reply,
        },
    }


@pytest.fixture
def cost(tool):
    return lambda *given, **details: tool.summary([exchange(*given, **details)])["totals"]["cost_usd"]


def near(usd):
    return pytest.approx(usd, abs=1e-6)


def test_each_kind_of_token_has_its_rate(cost):
    assert cost() == near(OPUS_USD)


def test_one_hour_writes_cost_twice_the_input(cost):
    split = {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000}
    expected = near(0.04 + 0.004 + 0.05 + 0.16 + 0.02)
    assert cost(OPUS, usage(cache_creation=split)) == expected
    # OpenRouter's list has no such rate.
    assert cost("anthropic/claude-opus-5.5", usage(cache_creation=split), url=OPENROUTER) == expected


def marked(ttl):
    return [{"type": "text", "text": "Answer briefly.", "cache_control": {"type": "ephemeral", "ttl": ttl}}]


@pytest.mark.parametrize(
    ("body", "write_usd"),
    [
        ({"system": marked("1h")}, 0.24),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 0.24),
        ({"system": marked("1h"), "messages": [{"role": "user", "content": marked("5m")}]}, 0.15),
    ],
)
def test_the_last_marker_gives_the_lifetime_of_unsplit_writes(cost, body, write_usd):
    assert cost(body=body) == near(0.064 + write_usd)


def test_the_replys_split_outranks_the_marker(cost):
    counts = usage(cache_creation={"ephemeral_1h_input_tokens": 0})
    assert cost(OPUS, counts, body={"system": marked("1h")}) == near(OPUS_USD)


def test_twelve_hour_writes_cost_twice_as_much_as_others(cost):
    details = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {"ttl_12h_tokens": 40_000}}
    assert cost("gpt-5.6", openai_usage(**details), url=OPENAI) == near(0.06 * 6.25 + 0.04 * 12.5 + 0.03)


@pytest.mark.parametrize(
    ("read", "usd"), [(90_000, 0.001 + 0.0009 + 0.0005), (90_001, 0.005 + 0.0045 + 0.0025)]
)
def test_a_long_prompt_moves_every_token_to_the_dearer_rates(cost, read, usd):
    assert cost(HAIKU, usage(read=read, write=0)) == near(usd)


def test_the_longest_pass_decides_the_long_context_rate(cost):
    passes = [usage(60_000, 0, 0, 500, type="message")] * 2
    assert cost(HAIKU, usage(120_000, 0, 0, iterations=passes)) == near(0.012 + 0.0005)


@pytest.mark.parametrize(
    ("stated", "factor"),
    [
        ({"speed": "fast"}, 2),
        ({"service_tier": "batch"}, 0.5),
        ({"service_tier": "priority"}, 1),
        ({"inference_geo": "us"}, 1.1),
        ({"inference_geo": "not_available", "service_tier": "standard", "speed": "standard"}, 1),
        ({"inference_geo": "us", "speed": "fast"}, 2.2),
    ],
)
def test_claudes_modifiers(cost, stated, factor):
    assert cost(OPUS, usage(**stated)) == near(OPUS_USD * factor)


def test_the_request_gives_the_speed_only_where_the_reply_does_not(cost):
    assert cost(body={"speed": "fast"}) == near(OPUS_USD * 2)
    assert cost(OPUS, usage(speed="standard"), body={"speed": "fast"}) == near(OPUS_USD)


def test_a_retired_fast_mode_keeps_its_price(cost):
    assert cost("claude-opus-4-6", usage(read=0, write=0, speed="fast")) == near(0.01 * 30 + 0.001 * 150)


@pytest.mark.parametrize("at", ["2027-01-04T12:00:00Z", "2026-06-01T12:00:00Z"])
@pytest.mark.parametrize("url", [OPENAI, "https://pots.openai.azure.com/openai/v1/responses"])
@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("flex", 0.5), ("priority", 2.5)])
def test_openais_tiers(cost, tier, factor, url, at):
    assert cost("gpt-5.5", openai_usage(), url=url, at=at, service_tier=tier) == near(0.53 * factor)


def test_openais_regional_endpoints_cost_more_for_newer_models(cost):
    url = "https://eu.api.openai.com/v1/responses"
    assert cost("gpt-5.5", openai_usage(), url=url) == near(0.53 * 1.1)
    assert cost("gpt-5", openai_usage(), url=url) == near(0.125 + 0.01)


@pytest.mark.parametrize(("at", "usd"), [("2026-10-01T12:00:00Z", 0.42), ("2026-12-02T12:00:00Z", 0.53)])
def test_prices_are_those_of_the_requests_day(cost, at, usd):
    assert cost("gpt-5.6", openai_usage(), url=OPENAI, at=at) == near(usd)


@pytest.mark.parametrize(
    ("at", "rate"),
    [
        ("2027-01-04T02:00", 1.32),
        ("2027-01-04T12:00", 0.66),
        ("2027-01-03T02:00", 0.66),
        ("2026-06-01T02:00", 0.435),
    ],
)
def test_deepseeks_peak_hours_are_on_weekdays_since_they_began(cost, at, rate):
    url = "https://api.deepseek.com/anthropic/v1/messages"
    assert cost(OPUS, usage(100_000, 0, 0, 0), url=url, at=at + ":00Z", served="deepseek-v4-pro") == near(
        rate / 10
    )


@pytest.mark.parametrize(
    ("model", "factor"),
    [
        ("claude-sonnet-4-5[1m]", 1),
        ("anthropic/claude-sonnet-4-5", 1),
        ("openai/claude-sonnet-4-5", 1),
        ("team/claude-sonnet-4-5", 1),
        ("openrouter/anthropic/claude-sonnet-4.5", 1),
        ("openrouter,anthropic/claude-4.5-sonnet-20250929:nitro", 1),
        ("vertex_ai/claude-sonnet-4-5@20250929", 1),
        ("azure_ai/claude-sonnet-4-5", 1),
        (f"global.anthropic.{SONNET}-v1:0", 1),
        (f"bedrock/converse/eu.anthropic.{SONNET}-v1:0", 1.1),
        (f"arn:aws:bedrock:us-east-1:111122223333:inference-profile/global.anthropic.{SONNET}-v1:0", 1),
        ("arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/ab12cd34", 1.1),
    ],
)
def test_spellings(cost, model, factor):
    assert cost(model, url=GATEWAY, served=SONNET) == near(SONNET_USD * factor)
    if "application" not in model:
        assert cost(model, url=GATEWAY) == near(SONNET_USD * factor)


@pytest.mark.parametrize(
    ("host", "model", "usd"),
    [
        ("aiplatform", "claude-sonnet-4-5@20250929", SONNET_USD),
        ("us-east5-aiplatform", "claude-sonnet-4-5@20250929", SONNET_USD * 1.1),
        ("aiplatform.eu.rep", "claude-sonnet-4-5@20250929", SONNET_USD * 1.1),
        ("us-east5-aiplatform", "claude-sonnet-4@20250514", SONNET_USD),
    ],
)
def test_vertex_regions(cost, host, model, usd):
    url = f"https://{host}.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/{model}:rawPredict"
    assert cost(model, url=url) == near(usd)


def test_the_host_chooses_the_list(cost):
    counts = usage(100_000, 0, 0)
    assert cost("glm-5", counts, url="https://api.z.ai/api/anthropic/v1/messages") == near(0.1 + 0.0032)
    assert cost("glm-5", counts, url="https://open.bigmodel.cn/api/anthropic/v1/messages") != near(0.1032)


def test_the_model_that_served_is_billed(cost):
    assert cost("claude-fable-5", served=OPUS) == near(OPUS_USD)
    assert cost("house-blend", url=GATEWAY, served=OPUS) == near(OPUS_USD)


def test_each_further_pass_is_billed_at_its_own_model(cost):
    passes = [
        usage(type="message"),
        usage(50_000, 0, 0, 2000, type="advisor_message", model="claude-fable-5"),
        usage(100_000, 0, 0, 3000, type="compaction"),
    ]
    assert cost(OPUS, usage(iterations=passes)) == near(OPUS_USD + (0.5 + 0.1) + (0.4 + 0.06))


def test_a_model_that_declines_before_any_output_is_not_paid(cost):
    passes = [
        usage(output=0, type="message", model="claude-fable-5"),
        usage(type="fallback_message", model=OPUS),
    ]
    assert cost("claude-fable-5", usage(iterations=passes), served=OPUS) == near(OPUS_USD)


def test_searches_have_a_fee_that_no_discount_touches(cost):
    searches = {"web_search_requests": 3}
    assert cost(OPUS, usage(server_tool_use=searches, service_tier="batch")) == near(OPUS_USD / 2 + 0.03)
    calls = [{"type": "web_search_call"}, {"type": "file_search_call"}, {"type": "file_search_call"}]
    assert cost("gpt-5.5", openai_usage(), url=OPENAI, output=calls) == near(0.53 + 0.01 + 0.005)


@pytest.mark.parametrize(
    "details",
    [
        {"model": "claude-opus-7-1"},
        {"served": "house-blend", "url": GATEWAY},
        {"model": "hosted_vllm/deepseek-v3.2", "url": GATEWAY},
        {"model": "deepseek-ai/DeepSeek-V3.2", "url": GATEWAY},
        {"model": "openai/gpt-oss-20b", "url": GATEWAY},
        {"model": "deepseek-r1:8b", "url": GATEWAY},
        {"url": "https://api.deepseek.com/anthropic/v1/messages"},
        {"counts": usage(service_tier="flex")},
        {"counts": usage(iterations=[usage(type="message"), usage(type="advisor_message", model="oracle")])},
    ],
)
def test_an_unknown_price_is_unknown(cost, details):
    assert cost(**details) is None


def test_a_local_engine_has_no_price(tool):
    assert tool.summary([exchange()], "--provider", "vllm")["totals"]["cost_usd"] is None


def test_ones_own_prices(tool, cost):
    rates = "input = 10\nread = 1\noutput = 100\n"
    tool.write(
        f'[prices."house-*"]\n{rates}web_search = 5\n[prices.claude-fable-5]\n{rates}', "prefix-audit.toml"
    )
    own = 0.1 + 0.02 + 0.3 + 0.1
    assert (
        cost("house-blend", served=OPUS) == cost(served="house-blend") == cost("claude-fable-5") == near(own)
    )
    assert cost("claude-fable-5", served=OPUS) == near(OPUS_USD)
    searching = usage(server_tool_use={"web_search_requests": 2})
    assert cost("house-blend", searching) == near(own + 0.01)
    assert cost("claude-fable-5", searching) == near(own + 0.02)


def test_the_catalogue_is_read_as_genai_prices_reads_it():
    from genai_prices.data import providers

    moment = datetime(2027, 1, 4, 2, tzinfo=UTC)
    assert list(data.hosts()) == [provider.id for provider in providers]
    for provider in providers:
        for theirs, ours in zip(provider.models, data.hosts()[provider.id]["models"], strict=True):
            for name in (*data.spelled_out(ours), theirs.id + "-20260101", theirs.id + "x"):
                assert data.matches(ours["match"], name.lower()) == theirs.is_match(name)
            for condition in ({}, *(variant.when for variant in theirs.price_variants or ())):
                prices = data.standard_prices(ours, moment) | data.variant_prices(ours, moment, condition)
                expected = vars(theirs.get_prices(moment, condition))
                assert prices.keys() == expected.keys(), theirs.id
                for key, price in expected.items():
                    steps = {-1: getattr(price, "base", price)}
                    steps |= {tier.start: tier.price for tier in getattr(price, "tiers", ())}
                    starts = (-1, *data.tier_starts(prices[key]))
                    assert {start: data.price_above(prices[key], start) for start in starts} == {
                        start: float(usd) for start, usd in steps.items()
                    }


def test_reading_the_catalogue_imports_none_of_its_dependencies():
    script = "import sys, prefix_audit.catalogue.data as d; d.hosts(); print(*sys.modules)"
    environment = {"PYTHONPATH": str(PROJECT)}
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).split()
    assert "prefix_audit.catalogue.data" in loaded
    assert not {"genai_prices", "pydantic"} & set(loaded)


@pytest.mark.parametrize(
    "model",
    [
        SONNET,
        "claude-opus-5-5[1m]",
        "claude-3-5-haiku-20241022",
        f"bedrock/us.anthropic.{SONNET}-v1:0",
        "claude-opus-4-5@20251101",
        "openrouter/anthropic/claude-opus-5.5",
        "gpt-5-2025-08-07",
        "hosted_vllm/Qwen/Qwen3-Coder-30B-A3B-Instruct",
        "qwen3-coder:30b",
    ],
)
def test_a_catalogued_model_is_shown(model):
    assert Namer(b"key").model(model) == model


@pytest.mark.parametrize(
    "model",
    [
        "acme-layoffs-q4.gguf",
        "claude-acme-layoffs",
        "claude-sonnet-4-5-layoffs",
        "claude-sonnet-4-5@layoffs",
        "acme/claude-sonnet-4-5",
        "acme.claude-sonnet-4-5",
        "qwen3-coder:layoffs",
        "ft:gpt-4o:acme::a1b2",
        "/srv/models/qwen3-coder",
        f"arn:aws:bedrock:us-east-1:111122223333:inference-profile/us.anthropic.{SONNET}-v1:0",
        "gpt-5\n",
    ],
)
def test_any_other_model_is_a_private_name(model):
    assert Namer(b"key").model(model) == Namer(b"key").hidden(model)


def test_only_built_in_names_and_providers_ids_are_shown():
    namer = Namer(b"key")
    for show, public, private in [
        (namer.tool, "apply_patch", "Bash_layoffs"),
        (namer.agent, "Explore", "Explore-layoffs"),
        (namer.skill, "simplify", "acme:simplify"),
        (namer.request_id, "req_011CXa7bQ2mN8pLk4RtY6wZd", "req_layoffs"),
    ]:
        assert (show(public), show(private)) == (public, namer.hidden(private))


@pytest.mark.parametrize(("tier", "factor"), [("flex", 0.5), ("priority", 1.75)])
def test_bedrocks_tiers(cost, tier, factor):
    model = f"global.anthropic.{SONNET}-v1:0"
    assert cost(model, usage(service_tier=tier), url=GATEWAY) == near(SONNET_USD * factor)
